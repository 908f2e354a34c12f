"""Quick models of the target, which score every row without having seen it."""
