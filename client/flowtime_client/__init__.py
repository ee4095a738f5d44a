"""The REST client, and adapters for orchestrators."""

__all__: list[str] = []
