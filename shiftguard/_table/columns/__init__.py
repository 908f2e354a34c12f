"""Give each column its kind, and bin both sides as one table."""
