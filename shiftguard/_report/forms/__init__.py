"""A summary as a page, Markdown, plain text or a terminal's text."""
