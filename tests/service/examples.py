"""The operations and examples of the OpenAPI document, in the order that `/docs` shows them."""

import json

from flowtime_model.model_file import SHIPPED_FILE


def operations_in_order(server):
    document = server.http.get("/openapi.json").json()
    groups = [tag["name"] for tag in document["tags"]]
    operations = [
        (method, path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    return sorted(operations, key=lambda one: groups.index(one[2]["tags"][0]))


def bodies_of(operation):
    """Give each example's body by its title. An upload has none, since the user chooses a file."""
    name, content = operation["operationId"], operation.get("requestBody", {}).get("content", {})
    if (body := content.get("application/json")) is None:
        return {name: SHIPPED_FILE.read_bytes() if content else b""}
    examples = body.get("examples") or {name: {"value": body["example"]}}
    return {title: json.dumps(one["value"]).encode() for title, one in examples.items()}
