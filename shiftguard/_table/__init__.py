"""Align two frames and encode them once, for every step to share."""
