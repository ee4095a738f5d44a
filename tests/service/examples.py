"""The operations and examples of the OpenAPI document, in the order that `/docs` shows them."""


def operations_in_order(server):
    document = server.http.get("/openapi.json").json()
    groups = [tag["name"] for tag in document["tags"]]
    operations = [
        (method, path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    return sorted(operations, key=lambda one: groups.index(one[2]["tags"][0]))


def examples_of(operation):
    content = operation.get("requestBody", {}).get("content", {})
    named = content.get("application/json", {}).get("examples", {})
    return {name: example["value"] for name, example in named.items()}
