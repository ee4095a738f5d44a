"""How soon a whole batch of workflows finishes."""
