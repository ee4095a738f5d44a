"""Several policies on the same traces."""
