import json

import pytest
from fastapi.testclient import TestClient

from flowtime_dlt import answers
from flowtime_service.app import create_app
from flowtime_service.service import Service
from flowtime_service.settings import ServerSettings
from tests.dlt.trees import body, random_bodies

EXAMPLE = body(10, 10, [(10, 10), (10, 100), (10, 100)])
BAD_NUMBERS = ["-1", "NaN", "Infinity", "1e999", "1e308", "1e-308", "9" * 400]
NOT_NUMBERS = ["true", '"5"', "null", "[1]"]


@pytest.fixture(scope="module")
def client():
    """The whole application. It never connects to its Redis, which these routes do not need."""
    service = Service(ServerSettings(), "unix:///no-such-folder/redis.sock")
    return TestClient(create_app(service), base_url="http://127.0.0.1")


def refusal(reply):
    assert reply.status_code == 422
    return reply.json()["detail"]


@pytest.mark.parametrize("path", ["/dlt", "/v1/dlt"])
def test_children_keep_the_order_of_the_request(client, path):
    reply = client.post(path, json=EXAMPLE).json()
    assert reply["t_star"] == pytest.approx(2200 / 39)
    assert reply["predicted_t_star"] == pytest.approx(reply["t_star"], rel=0.1)
    assert reply["prediction_in_range"] is True
    assert [child["id"] for child in reply["children"]] == ["child-1", "child-2", "child-3"]
    assert reply["send_order"] == ["child-2", "child-3", "child-1"]


@pytest.mark.parametrize("order", ["optimal", "given"])
@pytest.mark.parametrize("load", [47, 2])
def test_a_poor_prediction_in_range_shows_its_error(client, load, order):
    fields = {**body(load, 1, [(15, 10), (1, 150), (15, 10)]), "order": order}
    (in_batch,) = client.post("/dlt/batch", json={"configurations": [fields]}).json()["results"]
    for reply in (in_batch, client.post("/dlt", json=fields).json()):
        error = reply["predicted_t_star"] / (1637 * load / 47) - 1
        assert reply["prediction_in_range"]
        assert reply["prediction_error"] == pytest.approx(error, abs=1e-3)
        assert error < -0.5


def test_a_useless_child_is_listed_but_not_sent_to(client):
    reply = client.post("/dlt", json={**EXAMPLE, "order": "given"}).json()
    idle = {"id": "child-1", "fraction": 0, "send_start": 0, "send_end": 0, "finish": 0}
    assert reply["children"][0] == idle
    assert reply["send_order"] == ["child-2", "child-3"]


def test_with_no_children_the_root_does_it_all(client):
    assert client.post("/dlt", json=body(10, 4, [])).json() == {
        "t_star": 250,
        "root_fraction": 1,
        "children": [],
        "send_order": [],
        "predicted_t_star": 250,
        "prediction_error": 0,
        "prediction_in_range": False,
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("zero", [0, -0.0])
def test_a_root_that_only_stores_the_load(client, zero):
    """Each child takes 10 s to receive a GB and 10 s to compute it: they get 2 GB and 1 GB."""
    fields = body(3, zero, [(10, 100)] * 2)
    (in_batch,) = client.post("/dlt/batch", json={"configurations": [fields]}).json()["results"]
    for answer in (in_batch, client.post("/dlt", json=fields).json()):
        assert (answer["t_star"], answer["root_fraction"]) == (pytest.approx(40), 0)
        assert 30 <= answer["predicted_t_star"] <= 60
    assert "nothing computes" in refusal(client.post("/dlt", json=body(3, zero, [])))


def test_ids_are_unique(client):
    fields = body(1, 1, [(1, 1)] * 2)
    fields["children"][0]["id"] = "child-2"
    assert client.post("/dlt", json=fields).json()["send_order"] == ["child-2", "child-2_"]
    fields["children"][1]["id"] = "child-2"
    assert "children[1].id 'child-2' is used twice" in refusal(client.post("/dlt", json=fields))


@pytest.mark.parametrize(
    "field", ["load_gb", "root_gflops", "gflop_per_gb", "gflops", "link_mb_per_s"]
)
def test_a_bad_number_is_refused_by_name(client, field):
    fields = body(1, 1, [(1, 1)] * 2)
    of_child = field in fields["children"][1]
    (fields["children"][1] if of_child else fields)[field] = "HERE"
    place = f"children[1].{field}" if of_child else field
    or_zero = "0 or " if field == "root_gflops" else ""
    for value in BAD_NUMBERS + NOT_NUMBERS + ["0"] * (not or_zero):
        text = json.dumps(fields).replace('"HERE"', value)
        assert refusal(client.post("/dlt", content=text)).startswith(
            f"{place}: must be {or_zero}a positive"
        )
        in_batch = client.post("/dlt/batch", content=f'{{"configurations": [{text}]}}')
        assert refusal(in_batch).startswith(f"configurations[0].{place}: ")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps({**EXAMPLE, "lod_gb": 1}), "lod_gb: unknown field"),
        (json.dumps({**EXAMPLE, "order": "best"}), "order: "),
        (json.dumps({**EXAMPLE, "children": [{"gflops": 1}]}), "children[0].link_mb_per_s: "),
        ("{}", "load_gb: "),
        ("[]", "object"),
        ("", "Invalid JSON"),
        ("[" * 5000, "Invalid JSON"),
        ('{"\\ud800": 1}', "Invalid JSON"),
        (b'{"\xff": 1}', "UTF-8"),
    ],
    ids=range(9),
)
def test_a_malformed_body_is_refused(client, content, cause):
    assert cause in refusal(client.post("/dlt", content=content))


def test_sizes_past_the_limits_are_refused(client):
    reply = client.post("/dlt", json=body(1, 1, [(1, 1)] * 100_001))
    assert refusal(reply) == "children: must have at most 100,000 items"
    reply = client.post("/dlt/batch", json={"configurations": [body(1, 1, [])] * 10_001})
    assert refusal(reply) == "configurations: must have at most 10,000 items"


def test_a_batch_has_a_limit_on_its_children_in_all(client, monkeypatch):
    monkeypatch.setattr("flowtime_dlt.schema.MAX_BATCH_CHILDREN", 5)
    reply = client.post("/dlt/batch", json={"configurations": [EXAMPLE] * 2})
    assert "configurations have 6 children in all" in refusal(reply)


def test_a_full_batch_is_answered_in_order_by_another_process(client, monkeypatch):
    bodies = random_bodies(500, seed=6) * 20
    expected = {row: client.post("/dlt", json=bodies[row]).json() for row in range(0, 10_000, 999)}
    monkeypatch.delattr(answers, "parse")  # This process can no longer answer.
    results = client.post("/v1/dlt/batch", json={"configurations": bodies}).json()["results"]
    assert len(results) == 10_000
    for row, alone in expected.items():
        del alone["children"], alone["send_order"]
        assert results[row] == pytest.approx(alone)


def test_a_batch_can_be_empty_or_carry_schedules(client):
    assert client.post("/dlt/batch", json={"configurations": []}).json() == {"results": []}
    reply = client.post("/dlt/batch", json={"configurations": [EXAMPLE], "schedules": True})
    assert reply.json() == {"results": [client.post("/dlt", json=EXAMPLE).json()]}


def test_every_route_documents_its_body_with_an_example_that_works(client):
    every = client.get("/openapi.json").json()["paths"]
    paths = {path: methods for path, methods in every.items() if "dlt" in path}
    assert set(paths) == {"/dlt", "/v1/dlt", "/dlt/batch", "/v1/dlt/batch"}
    for path, methods in paths.items():
        content = methods["post"]["requestBody"]["content"]["application/json"]
        schema = json.dumps(content["schema"])
        assert "The speed of its link" in schema
        assert "$ref" not in schema
        assert client.post(path, json=content["example"]).status_code == 200
