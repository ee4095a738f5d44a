"""Workflows, fleets and arrivals made from a seed, for training, the demo and the tests."""
