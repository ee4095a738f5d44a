"""A pool's state, and the events that change it."""
