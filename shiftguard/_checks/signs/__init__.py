"""The signs of a fault. Each file says what to watch in every period, and how to describe it."""
