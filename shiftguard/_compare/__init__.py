"""The order of a comparison's steps: read, type, sample, encode, check, fit and score."""
