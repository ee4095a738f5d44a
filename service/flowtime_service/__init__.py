"""The REST service, its store and its worker. Use it through the command line."""

__all__: list[str] = []
