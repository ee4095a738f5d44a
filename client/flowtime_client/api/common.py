from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct, structs

NextCursor = Annotated[
    str | None, Meta(description="Pass it as `cursor` for the next page; null on the last.")
]

# The type lets any value through, because the core's own check gives a more helpful message.
Amount = Annotated[
    Any,
    Meta(
        description="A number, or a Kubernetes quantity like `500m` or `128Gi`.",
        extra_json_schema={"type": ["number", "string"], "minimum": 0},
    ),
]
Cost = Annotated[float, Meta(description="Of the attempts that have ended, at machines' prices.")]


class Body(Struct, forbid_unknown_fields=True):
    """The base of request bodies. An unknown field is refused by name."""


def as_changes(body: type[Struct], name: str, doc: str) -> Any:
    """Make a body with the same fields, in which one that is left out is `UNSET`."""
    fields = [
        (one.name, one.type) if one.required else (one.name, one.type | UnsetType, UNSET)
        for one in structs.fields(body)
    ]
    return defstruct(name, fields, bases=(Body,), namespace={"__doc__": doc})


def given_fields(body: Body) -> dict[str, Any]:
    return {name: value for name, value in structs.asdict(body).items() if value is not UNSET}


class Revocation(Struct, frozen=True):
    """An assignment that the service withdrew. A later report on it is `stale`."""

    assignment: str
    reason: str


class RevokedReply(Struct, frozen=True):
    revoked: list[Revocation]


class Problem(Struct, frozen=True):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    code: Annotated[str, Meta(description="Stable: branch on this.")]
    detail: Annotated[str, Meta(description="The cause and the place, for people.")]
    request_id: str


class Health(Struct, frozen=True):
    status: str
