"""A report as JSON and as a folder of files."""
