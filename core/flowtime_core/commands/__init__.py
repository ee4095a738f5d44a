"""The commands that a request runs. Each checks its input, and then emits events."""
