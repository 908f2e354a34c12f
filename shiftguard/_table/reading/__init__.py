"""Settle how a source's chunks are read, and draw its rows."""
