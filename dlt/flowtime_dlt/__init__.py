"""Divisible load: the exact solver and the predictor."""
