from typing import Annotated

from msgspec import Meta, Struct

from flowtime_client.api.common import NextCursor


class Model(Struct, frozen=True):
    version: str
    status: Annotated[str, Meta(description="`active`, `retired`, `rejected` or `uploaded`.")]
    reason: Annotated[str, Meta(description="Where it came from: the gate's verdict, if any.")]
    created_at: Annotated[float, Meta(description="Unix time, also in a manual-clock pool.")]
    stand_in: Annotated[
        str | None, Meta(description="Why `slack` answers for this active model, if it does.")
    ] = None
    gain: Annotated[
        float | None,
        Meta(description="The share of flowtime saved at the gate, on `shipped`."),
    ] = None


class Models(Struct, frozen=True, kw_only=True):
    active: str
    pinned: bool
    models: Annotated[list[Model], Meta(description="Oldest first.")]
    stage: Annotated[
        str | None, Meta(description="`review`, `training` or `gate`, while a round is under way.")
    ] = None


class ModelPage(Models, frozen=True, kw_only=True):
    next_cursor: NextCursor


class UploadedModel(Models, frozen=True, kw_only=True):
    version: Annotated[str, Meta(description="The upload's. The same file gets the same one.")]
