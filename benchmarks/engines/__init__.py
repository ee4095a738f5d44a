"""Flowtime beside an engine's own scheduler, on the real engine."""
