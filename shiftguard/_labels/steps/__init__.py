"""One question about the labels in each file. `analysis` runs them."""
