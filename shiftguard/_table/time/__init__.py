"""Cut time into periods, and gather the rows of the past ones."""
