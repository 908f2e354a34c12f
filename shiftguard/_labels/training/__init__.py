"""Models that weights are tried on: the user's, or a linear one in its place."""
