"""Fields and ndarrays, and the device memory behind them."""
