"""Read a column's cells as numbers, text or times, and hash rows by them."""
