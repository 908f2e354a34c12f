"""The steps that look at features alone: shift, weights and support. No I/O."""
