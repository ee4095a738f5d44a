"""Whatever happens to a file, reading it gives a valid result or a typed, printable refusal."""

import gzip
import json
import math
import random
import re
import shutil
from collections import Counter

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from flowtime_core.errors import InvalidInputError
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.native import write_workflow
from tests.shared_data import ROOT

EXAMPLES = ROOT / "examples"
WORKFLOWS = {path.name: path.read_bytes() for path in sorted((EXAMPLES / "workflows").iterdir())}
WORKFLOWS["old.wfformat.json"] = b"""{"workflow": {"jobs": [
 {"name": "a", "id": "1", "runtime": 2, "cores": 2, "files": [{"link": "output", "name": "f"}]},
 {"name": "b", "id": "2", "parents": [], "files": [{"link": "input", "name": "f"}]}]}}"""
POOL_TRACE = ROOT / "tests" / "formats" / "samples" / "pool-trace-v1.json"
MUTANTS = 600
TOKENS = [
    *(bytes([byte]) for byte in b"\x00\x1b\xff\n\r\t\"'{}[]<>&*!,;:#-.%?|\\"),
    *b"-1 1e999 NaN null true [] {} &a *a <<: \\ud800 &#0; 1,234 2026-01-01 \xef\xbb\xbf".split(),
    b"9" * 5000,
]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("id"), inner),
    max_leaves=3,
)


def mutate(data, rng):
    for _ in range(rng.choice((1, 1, 2, 4))):
        pieces = rng.choice((data.splitlines(keepends=True), re.split(rb"([\w.]+)", data))) or [b""]
        place = rng.randrange(len(pieces))
        piece, token = pieces[place], rng.choice(TOKENS)
        pieces[place] = rng.choice((b"", piece * 2, token, piece + token, rng.choice(pieces)))
        data = b"".join(pieces)
    wrapped = rng.choice(
        (data, gzip.compress(data, mtime=0), data.decode("latin-1").encode("utf-16"))
    )
    return wrapped[: rng.randrange(len(wrapped) + 1)] if rng.random() < 0.1 else wrapped


def outcome(check, argument):
    try:
        check(argument)
    except InvalidInputError as error:
        assert error.detail.isprintable()
        assert 0 < len(error.detail) < 2000
        return "refused"
    return "read"


def check_workflow(data):
    spec = read_workflow(data).spec
    assert len(spec.shape.order) == len(set(spec.ids)) == len(spec.ids)
    assert all(0 <= runtime < math.inf for runtime in spec.shape.runtimes)
    assert read_workflow(write_workflow(spec)).spec == spec


def check_trace(path):
    trace = read_trace(path)
    assert trace
    assert all(0 <= arrival.at < math.inf for arrival in trace)


def check_fleet(path):
    fleet = read_fleet(str(path))
    assert len({machine.id for machine in fleet}) == len(fleet) > 0
    assert all(0 < machine.speed < math.inf and machine.slots >= 1 for machine in fleet)


def places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


@pytest.mark.parametrize("name", WORKFLOWS)
def test_mutated_workflows(name):
    rng = random.Random(name)
    outcomes = Counter(
        outcome(check_workflow, mutate(WORKFLOWS[name], rng)) for _ in range(MUTANTS)
    )
    assert outcomes.keys() == {"read", "refused"}


@pytest.mark.parametrize("name", [name for name in WORKFLOWS if not name.endswith(".dax")])
@settings(max_examples=60)
@given(data=st.data())
def test_any_value_in_any_field(name, data):
    document = yaml.safe_load(WORKFLOWS[name])
    choices = list(places(document))
    node, key = choices[data.draw(st.integers(0, len(choices) - 1))]
    node[key] = data.draw(JSON_VALUES)
    for dump in (json.dumps, yaml.safe_dump):
        outcome(check_workflow, dump(document).encode())


@pytest.mark.parametrize(
    ("sample", "check"),
    [
        (EXAMPLES / "trace.csv", check_trace),
        (EXAMPLES / "fleet.csv", check_fleet),
        (POOL_TRACE, check_trace),
        (POOL_TRACE, check_fleet),
        (EXAMPLES / "cluster.csv", check_fleet),
        (POOL_TRACE.with_name("pool-trace-v2.json"), check_trace),
        (POOL_TRACE.with_name("pool-trace-v2.json"), check_fleet),
    ],
)
def test_mutated_traces_and_fleets(sample, check, tmp_path):
    shutil.copytree(EXAMPLES / "workflows", tmp_path / "workflows")
    rng, path, outcomes = random.Random(sample.name), tmp_path / "mutant", Counter()
    for _ in range(MUTANTS):
        path.write_bytes(mutate(sample.read_bytes(), rng))
        outcomes[outcome(check, path)] += 1
    assert outcomes.keys() == {"read", "refused"}
