"""What a pool gains by learning from its own traffic."""
