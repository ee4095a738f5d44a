"""The actor, the critic and their training. Use it through the command line."""
