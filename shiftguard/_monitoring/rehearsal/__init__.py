"""Rehearse a gate: replay its latest periods, and drill it with planted faults."""
