"""The one exception tree. Each error has a stable `code`; its message names cause and place."""


class FlowtimeError(Exception):
    """Something the caller asked for was refused, and nothing changed."""

    code = "error"

    def __init__(self, detail: str, *, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        if code is not None:
            self.code = code


class InvalidInputError(FlowtimeError):
    code = "invalid_input"


class TooLargeError(InvalidInputError):
    code = "too_large"


class NotFoundError(FlowtimeError):
    code = "not_found"


class ConflictError(FlowtimeError):
    code = "conflict"


class InvariantError(Exception):
    """Flowtime's own fault: the state, or a policy's proposal, breaks a rule."""


def quoted(value: object, limit: int = 80) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def plain(text: str) -> str:
    """Escape control characters, and those that reverse the direction of text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
