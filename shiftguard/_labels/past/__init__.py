"""The record: how weights, priors and the expected metric fared in past periods."""
