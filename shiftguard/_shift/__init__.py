"""The domain classifier, and what it tells: the shift, the weights and the missing support."""
