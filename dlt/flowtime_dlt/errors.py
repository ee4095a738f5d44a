"""This package stands alone, so it has an error of its own."""


class DltError(ValueError):
    """The input was refused. The message names the field or the file, and the cause."""
