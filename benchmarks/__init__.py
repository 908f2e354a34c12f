"""Benchmarks with known truth. Run them with `python -m benchmarks`."""
