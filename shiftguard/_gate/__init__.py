"""The rules of a gate on one growing table. `Gate` and the backtest both run them."""
