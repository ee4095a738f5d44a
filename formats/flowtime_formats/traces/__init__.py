"""Traces, which say which workflow arrives when, and their export from a pool."""
