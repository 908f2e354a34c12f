"""Periods in time order, as a table, a strip and charts. A replay's summary is made of these."""
