"""The base of the stored records that change over their life."""

from msgspec import Struct


class Stored(Struct, array_like=True, forbid_unknown_fields=True):
    """A record is stored as an array. One with more fields than this release knows is refused."""
