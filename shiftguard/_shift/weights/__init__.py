"""Weights that make the reference stand in for the incoming batch."""
