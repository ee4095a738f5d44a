"""The learning worker: one more reader of the pools' streams, in a process of its own."""
