import hashlib
import time
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Path, Request, Response
from msgspec.structs import asdict, replace

from flowtime_client.api.models import Model, ModelPage, Models, UploadedModel
from flowtime_core.errors import FlowtimeError, InvalidInputError, NotFoundError, quoted
from flowtime_model import model_file
from flowtime_service.catalogue import SHIPPED, Catalogue, Version
from flowtime_service.rest.calls import reply, write
from flowtime_service.rest.inputs import OtherPoolId, PoolId, read_json, read_query
from flowtime_service.rest.openapi import documented
from flowtime_service.rest.paging import page
from flowtime_service.rest.queries import NoQuery, PageQuery, WriteQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import audited, needs
from flowtime_service.service import service_of
from flowtime_service.store.locked_pool import LockedPool, Reply
from flowtime_service.store.models import ModelStore

router = PoolRouter(prefix="/v1/pools/{pool}/models", tags=["models"])

VersionName = Annotated[str, Path(examples=[SHIPPED])]

_BYTES = "application/octet-stream"
_FILE = {_BYTES: {"schema": {"type": "string", "format": "binary"}}}

_UPLOAD = documented(UploadedModel, query=WriteQuery, statuses={201: "Stored, and not yet active."})
_UPLOAD["openapi_extra"]["requestBody"] = {"required": True, "content": _FILE}


@router.locked("GET", "")
@needs("read")
async def list_models(locked: LockedPool, request: Request, query: PageQuery) -> ModelPage:
    """The shipped model, the active one and the last ten, each with the gate's verdict."""
    snapshot = await _store(request, locked.pool.name).read()
    service_of(request).policies.look_again(locked.pool)
    listed = _view(snapshot.catalogue, locked.pool.settings.pinned_model)
    models, cursor = page(listed.models, _age_order, tuple[bool, float, str], query)
    return ModelPage(**asdict(replace(listed, models=models)), next_cursor=cursor)


@router.post("", **_UPLOAD)
@needs("admin")
async def upload_model(request: Request, pool: OtherPoolId) -> Response:
    """Store a model file, as `flowtime train` writes one. It goes live only when activated."""
    from flowtime_model.online.trial import check_answers

    query, data = read_query(request, WriteQuery), await request.body()
    check_answers(model_file.decode_model(data))
    name = f"upload-{hashlib.sha256(data).hexdigest()[:12]}"
    new, store = Version(name, "uploaded", "uploaded", time.time()), _store(request, pool)

    async def decide(locked: LockedPool) -> Reply:
        locked.begin()
        pinned = locked.pool.settings.pinned_model
        listed = _view((await store.read()).catalogue.with_version(new, pinned), pinned)
        return reply(UploadedModel(**asdict(listed), version=name), 201)

    # The file is stored last, so that a refusal changes nothing. A repeat stores it again, since
    # the first attempt may have got no further than its reply.
    response = await write(request, pool, query, decide)
    pinned = await _pinned(request, pool)
    await store.change(lambda catalogue: catalogue.with_version(new, pinned), data)
    return audited(request, response, "upload model", version=name)


@router.get("/{version}", response_class=Response, responses={200: {"content": _FILE}})
@needs("read")
async def download_model(request: Request, pool: PoolId, version: VersionName) -> Response:
    """A model's file, for `flowtime simulate --model` or for another pool."""
    read_query(request, NoQuery)

    async def stored(locked: LockedPool) -> bytes | None:
        locked.require_pool()
        if version == SHIPPED:
            return model_file.SHIPPED_FILE.read_bytes()
        return await _store(request, pool).weights(version)

    if (data := await service_of(request).store.read(pool, stored)) is None:
        raise _no_such_model(NotFoundError, pool, version)
    return Response(data, media_type=_BYTES)


@router.post("/{version}/activate", **documented(Models, query=WriteQuery))
@needs("admin", logged="activate model")
async def activate_model(request: Request, pool: OtherPoolId, version: VersionName) -> Response:
    """Make a version live, and pin it. Learning goes on from it once `pinned_model` is null."""
    query = read_query(request, WriteQuery)
    read_json(await request.body(), NoQuery)
    changes = {"pinned_model": version}
    await prepare_pin(request, pool, changes)

    async def decide(locked: LockedPool) -> Reply:
        locked.begin().configure(changes)
        await check_pin(request, pool, changes, NotFoundError)
        return reply(_view((await _store(request, pool).read()).catalogue, version))

    return await write(request, pool, query, decide)


async def prepare_pin(request: Request, pool: str, changes: Mapping[str, Any]) -> None:
    """Update the catalogue before a write that changes `pinned_model`."""
    if "pinned_model" in changes:
        pinned, wanted = await _pinned(request, pool), changes["pinned_model"]
        await _store(request, pool).change(lambda catalogue: catalogue.before_pin(pinned, wanted))


async def check_pin(
    request: Request,
    pool: str,
    changes: Mapping[str, Any],
    refusal: type[FlowtimeError] = InvalidInputError,
) -> None:
    """Refuse to pin a version that is not there, or that this release cannot load."""
    version = changes.get("pinned_model")
    if version is None or version == SHIPPED:
        return
    if (data := await _store(request, pool).weights(version)) is None:
        raise _no_such_model(refusal, pool, version)
    model_file.decode_model(data)


def _view(catalogue: Catalogue, pinned: str | None) -> Models:
    installed_at = model_file.SHIPPED_FILE.stat().st_mtime
    shipped = Version(SHIPPED, "promoted", "the weights that come with this release", installed_at)
    active, models = pinned or catalogue.active, []
    for version in (shipped, *catalogue.versions):
        otherwise = "retired" if version.origin == "promoted" else version.origin
        status = "active" if version.name == active else otherwise
        stand_in = catalogue.stand_in(pinned) if version.name == active else None
        facts = version.reason, version.created_at, stand_in, version.gain
        models.append(Model(version.name, status, *facts))
    return Models(active=active, pinned=pinned is not None, models=models, stage=catalogue.stage)


def _store(request: Request, pool: str) -> ModelStore:
    return ModelStore(service_of(request).store.link, pool)


async def _pinned(request: Request, pool: str) -> str | None:
    async def view(locked: LockedPool) -> str | None:
        service_of(request).policies.look_again(locked.pool)
        return locked.pool.settings.pinned_model

    return await service_of(request).store.read(pool, view)


def _no_such_model(kind: type[FlowtimeError], pool: str, version: str) -> FlowtimeError:
    return kind(f"pool {quoted(pool, 130)} has no model {quoted(version)}", code="model_not_found")


def _age_order(model: Model) -> tuple[bool, float, str]:
    return model.version != SHIPPED, model.created_at, model.version
