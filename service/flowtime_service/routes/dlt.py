"""Divisible load. These routes keep no state, so they answer without Redis."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from flowtime_core.errors import InvalidInputError
from flowtime_dlt.answers import answer_batch_json, answer_json
from flowtime_dlt.errors import DltError
from flowtime_dlt.schema import Answer, Batch, BatchAnswer, Configuration
from flowtime_service.processes import INLINE_BYTES, in_child_process
from flowtime_service.rest.inputs import read_query
from flowtime_service.rest.queries import NoQuery
from flowtime_service.rights import needs

router = APIRouter(tags=["divisible load"])


def _documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI of a body that FastAPI must not parse, since it would on the event loop."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")

    def inlined(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(definitions[node["$ref"].rpartition("/")[2]])
        return {key: inlined(value) for key, value in node.items()}

    content = {"schema": inlined(schema), "example": schema["examples"][0]}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


_ONE = _documented_body(Configuration)
_MANY = _documented_body(Batch)


@router.post("/dlt", response_model=Answer, openapi_extra=_ONE)
@router.post("/v1/dlt", response_model=Answer, openapi_extra=_ONE)
@needs("read", any_pools=True)
async def split_load(request: Request) -> Response:
    """Split a load over a root and its children. `t_star` is exact, and is the answer to use."""
    return await _respond(answer_json, request)


@router.post("/dlt/batch", response_model=BatchAnswer, openapi_extra=_MANY)
@router.post("/v1/dlt/batch", response_model=BatchAnswer, openapi_extra=_MANY)
@needs("read", any_pools=True)
async def split_loads(request: Request) -> Response:
    """Time up to 10,000 configurations at once, to compare designs."""
    return await _respond(answer_batch_json, request)


async def _respond(work: Callable[[bytes], bytes], request: Request) -> Response:
    read_query(request, NoQuery)
    body = await request.body()
    try:
        reply = work(body) if len(body) <= INLINE_BYTES else await in_child_process(work, body)
    except DltError as error:
        raise InvalidInputError(str(error)) from None
    return Response(reply, media_type="application/json")
