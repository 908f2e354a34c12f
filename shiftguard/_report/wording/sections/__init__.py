"""The sections of a report's summary, a file for each subject."""
