"""Pools in Redis: a checkpoint and the stream of events since. See docs/storage.md."""
