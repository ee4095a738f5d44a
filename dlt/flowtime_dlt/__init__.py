"""Divisible load: the exact solver and the predictor."""

__all__: list[str] = []
