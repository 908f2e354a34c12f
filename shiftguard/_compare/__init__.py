"""The order of a comparison's steps: read, type, sample, encode, fit and score."""
