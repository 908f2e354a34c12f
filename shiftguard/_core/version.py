"""The package's version, which every report records."""

__version__ = "0.3.0"
