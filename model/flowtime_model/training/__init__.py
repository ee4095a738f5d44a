"""Ways to improve an actor. Only the modules that need torch import it."""
