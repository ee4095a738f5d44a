"""The version of the layout in Redis, which every stored value starts with.

The core's encodings, inside those values, have a version of their own.
"""

from flowtime_core.storage.codec import UnreadableDataError

VERSION = 1
_PREFIX = bytes([VERSION])


def seal(payload: bytes) -> bytes:
    """Put the version in front of a value that is about to be stored."""
    return _PREFIX + payload


def unseal(stored: bytes) -> bytes:
    """Check the version of a stored value, and return the value without it."""
    if not stored.startswith(_PREFIX):
        found = stored[0] if stored else "none"
        raise UnreadableDataError(
            f"Redis holds data of format {found}, and this Flowtime reads format {VERSION}"
        )
    return stored[1:]
