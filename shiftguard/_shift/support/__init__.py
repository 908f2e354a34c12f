"""Which incoming rows the reference cannot speak for."""
