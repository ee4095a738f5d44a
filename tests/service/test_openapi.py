"""The OpenAPI document is exact: generated requests find no 500 and no reply outside it."""

import pytest
import schemathesis
from hypothesis import Phase, given, settings, strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from flowtime_core.limits import MAX_SLOTS
from tests.servers import ApiServer
from tests.service.calls import HttpPool, chain, independent
from tests.service.examples import bodies_of, operations_in_order

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
LAST = {
    "id": "last",
    "parents": ["t0"],
    "requires": {"zone": ["a", "b"]},
    "resources": {"cpu": "500m"},
    "input_bytes": {"t0": 1},
    "runtimes": {"k": 1},
}


@pytest.fixture(scope="module")
def server():
    """Its own, since generated requests make and delete pools of any name."""
    with ApiServer() as own:
        yield own


def fill(pool):
    """Things in every state, under the names that the document gives as examples."""
    pool.send("DELETE", force=True)
    pool.configure(clock="manual").machine("fast-1", speed=2)
    pool.machine("node", speed=1, capacity={"cpu": 2}, bandwidth=1, kind="k", price=1, taints=["t"])
    pool.submit("ended", chain(1))
    pool.report("finished", *pool.assign())
    pool.submit("nightly", [*independent(3), LAST], priority=1, group="g", open=True)
    assignment = pool.assign(limit=2)[0]["id"]
    return {"pool": pool.name, "machine": "fast-1", "workflow": "nightly", "assignment": assignment}


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_generated_requests(server, mode):
    @settings(max_examples=10, phases=[Phase.generate])
    @given(data=strategies.data())
    def try_operation(cases, data):
        case = data.draw(cases)
        if isinstance(case.body, dict) and isinstance(wait := case.body.get("wait"), int | float):
            case.body["wait"] = 0.01 if 0 < wait <= 30 and wait is not True else wait
        case.call_and_validate(checks=CHECKS)
        if "{pool}" in case.path:
            # Generated names seldom exist, so it is sent to some that do as well.
            case.path_parameters = {k: names.get(k, v) for k, v in case.path_parameters.items()}
            case.call_and_validate(checks=CHECKS)

    for found in schemathesis.openapi.from_url(f"{server.url}/openapi.json").get_all_operations():
        operation = found.ok()
        names = fill(HttpPool(server, "filled"))
        takes_input = operation.body or any(operation.iter_parameters())
        if takes_input or mode == schemathesis.GenerationMode.POSITIVE:
            try_operation(operation.as_strategy(generation_mode=mode))


@pytest.mark.parametrize("most", [1, None], ids=["the first of each", "all"])
def test_the_examples_run_from_top_to_bottom(server, most):
    for name in ("default", "trial"):
        HttpPool(server, name).send("DELETE", force=True)
    latest, replies = "", {}
    for method, path, operation in operations_in_order(server):
        names = {one["name"]: one.get("example") for one in operation.get("parameters", ())}
        for title, body in list(bodies_of(operation).items())[:most]:
            url = path.format(**names).replace("THE-LATEST-ID", latest)
            content = body.replace(b"THE-LATEST-ID", latest.encode())
            response = replies[title] = server.http.request(method, url, content=content)
            assert response.is_success, (title, response.text)
            reply = response.json() if path.endswith(("/assignments", "/events")) else {}
            assert all(one["outcome"] == "applied" for one in reply.get("results", ())), title
            latest = (reply.get("assignments") or [{}])[-1].get("id") or latest  # as docs.js does
    assert len(replies) > 30
    if most is None:
        focused = replies["Report a finish, and ask where one task should run"].json()
        assert [one["task"] for one in focused["assignments"]] == ["train"]
        assert focused["assignments"][0]["explain"]
        # The example's null reaches the document, or the two slots of the one before would stay.
        assert replies["With a capacity and a price"].json()["slots"] == MAX_SLOTS
        [dry] = replies["Ask why, and store nothing"].json()["assignments"]
        assert (dry["task"], dry["id"], len(dry["explain"])) == ("clean", None, 1)
