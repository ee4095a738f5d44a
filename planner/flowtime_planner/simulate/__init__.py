"""Plays a pool forward in time, for forecasts, training and comparisons."""
