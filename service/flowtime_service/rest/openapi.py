"""OpenAPI from the msgspec structs that the routes really read and write."""

from collections.abc import Mapping
from typing import Any

import msgspec
from fastapi import FastAPI

from flowtime_client.api.common import Problem
from flowtime_service.access import needs_token
from flowtime_service.rest.calls import MAX_KEY_LENGTH
from flowtime_service.rest.problems import MEDIA_TYPE
from flowtime_service.rest.queries import NoQuery, WriteQuery

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_SCHEMAS_KEY = "x-schemas"  # an operation's schemas, until they move to the document's components
_GROUP_KEY = "x-group"
# FastAPI drops each null from its document, which would change what an example asks for. So the
# examples pass through it as text.
_EXAMPLES_KEY = "x-examples"

LAST_GROUP = "cancelling and deleting"
# The reference shows its groups in this order, in which their examples can be run.
_GROUPS = (
    *("health", "machines", "workflows", "assignments", "types", "graph"),
    *("pools", "models", "divisible load", LAST_GROUP),
)
_KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Makes the write safe to repeat: a repeat gets the first reply.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
_REFUSALS = {
    "401": "The token is missing or wrong.",
    "403": "The token may not do this. With no tokens: the `Host` or `Origin` is another site's.",
    "404": "Something that the request names does not exist.",
    "409": "The request conflicts with the pool's state.",
    "413": "The request is past a limit of size.",
    "422": "The request is not valid. Nothing changed.",
    "503": "Redis is away, and the outcome unknown. Retry with the same `Idempotency-Key`.",
}


def documented(
    reply: type,
    *,
    query: type = NoQuery,
    body: type | None = None,
    examples: Mapping[str, Any] = {},
    statuses: Mapping[int, str] = {200: "Done."},
    also_accepts: Mapping[str, Json] = {},
    group: str | None = None,
) -> Json:
    """Arguments for a route's decorator. A query that takes `at` marks the route as a write.

    `group` replaces the tag of the route's router.
    """
    (reply_schema, body_schema), schemas = msgspec.json.schema_components(
        (reply, body), ref_template=_REFERENCE
    )
    sent = {"schema": reply_schema}
    operation: Json = {
        _SCHEMAS_KEY: schemas,
        "parameters": _parameters(query),
        "responses": {
            str(status): {"description": meaning, "content": {"application/json": sent}}
            for status, meaning in statuses.items()
        },
    }
    if group is not None:
        operation[_GROUP_KEY] = group
    if body is not None:
        named = {name: {"summary": name, "value": value} for name, value in examples.items()}
        operation[_EXAMPLES_KEY] = msgspec.json.encode(named).decode()
        operation["requestBody"] = {
            "required": any(field.required for field in msgspec.structs.fields(body)),
            "content": {"application/json": {"schema": body_schema}} | dict(also_accepts),
        }
    return {"openapi_extra": operation, "status_code": next(iter(statuses))}


def _parameters(query: type) -> list[Json]:
    fields = msgspec.json.schema(query)["$defs"][query.__name__].get("properties", {})
    parameters: list[Json] = [
        {"name": name, "in": "query", "schema": schema["anyOf"][0] if "anyOf" in schema else schema}
        for name, schema in fields.items()
    ]
    return [*parameters, _KEY_HEADER] if issubclass(query, WriteQuery) else parameters


def complete_openapi(app: FastAPI) -> None:
    """Add the structs' schemas, the error replies and the token to the app's OpenAPI document."""
    generate = app.openapi

    def openapi() -> Json:
        document = generate()
        components = document.setdefault("components", {})
        if "securitySchemes" not in components:
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["tags"] = [{"name": name} for name in _GROUPS]
            _complete(document["paths"], components.setdefault("schemas", {}))
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _complete(paths: Json, schemas: Json) -> None:
    (problem,), added = msgspec.json.schema_components([Problem], ref_template=_REFERENCE)
    schemas.update(added)
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    for path, operations in paths.items():
        for method, operation in operations.items():
            schemas.update(operation.pop(_SCHEMAS_KEY, {}))
            if group := operation.pop(_GROUP_KEY, None):
                operation["tags"] = [group]
            if named := operation.pop(_EXAMPLES_KEY, None):
                body = operation["requestBody"]["content"]["application/json"]
                body["examples"] = msgspec.json.decode(named)
            for parameter in operation.get("parameters", ()):
                if examples := parameter["schema"].get("examples"):
                    parameter["example"] = examples[0]  # the one that Swagger UI fills in
            if needs_token(path):
                operation["security"] = [{"token": []}, {}]
            for status in _refusals(path, method):
                content = {MEDIA_TYPE: {"schema": problem}}
                operation["responses"][status] = {
                    "description": _REFUSALS[status],
                    "content": content,
                }


def _refusals(path: str, method: str) -> list[str]:
    if not needs_token(path):
        return ["503"] if path == "/readyz" else []
    if not path.startswith("/v1/pools"):
        return ["401", "403", "413", "422"]
    return ["401", "403", "404", "422", "503"] if method == "get" else list(_REFUSALS)
