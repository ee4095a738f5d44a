"""A pool's records as bytes, and the conversion of what earlier releases stored."""
