"""Pools, workflows, events and placement rules. Internal: no name here is public."""

__all__: list[str] = []
