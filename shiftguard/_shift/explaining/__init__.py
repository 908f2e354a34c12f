"""Say how each column changed."""
