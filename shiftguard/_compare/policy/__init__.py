"""The limits, and the rules that hold findings against them."""
