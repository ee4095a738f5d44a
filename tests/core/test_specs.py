"""Amounts, and what tasks and machines may say about resources, data and prices."""

import math
import random

import msgspec
import pytest

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.amounts import read_amounts, write_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import ANYWHERE, Task, TaskSpec
from flowtime_core.records.workflow_spec import WorkflowSpec, build_workflow


@pytest.mark.parametrize(
    ("given", "thousandths"),
    [
        (4, 4000), (0, 0), (0.1, 100), (1e-9, 1), ("0.5", 500), ("500m", 500), ("1500u", 2),
        ("2k", 2_000_000), ("1e3", 1_000_000), ("1E3", 1_000_000), ("16G", 16 * 10**12),
        ("128Gi", 128_000 * 2**30), ("1.5Ki", 1_536_000), ("1P", 10**18),
    ],
)  # fmt: skip
def test_numbers_and_kubernetes_quantities_are_read(given, thousandths):
    assert read_amounts("task 'a'", {"x": given}) == (("x", thousandths),)


@pytest.mark.parametrize(
    "given",
    [-1, "-1", math.nan, math.inf, True, 2e15, 10**400, "1Ei", "1e999", "16GB", "4 cores", "", []],
)
def test_a_bad_amount_is_refused_with_its_owner_and_the_forms_that_are_read(given):
    read_amounts("task 'a'", {"memory": 1})
    with pytest.raises(InvalidInputError, match=r"^task 'a': .* of 'memory' .*'128Gi'"):
        read_amounts("task 'a'", {"memory": given})


def test_amounts_are_written_as_they_read_back():
    rng = random.Random(0)
    for _ in range(2000):
        amounts = read_amounts("m", {"x": f"{rng.randrange(10 ** rng.randint(1, 18))}m"})
        assert read_amounts("m", write_amounts(amounts)) == amounts
    assert msgspec.json.encode(write_amounts((("a", 2000), ("b", 500)))) == b'{"a":2,"b":0.5}'


def test_every_field_of_a_task_is_kept_and_given_back():
    asks = {"resources": {"memory": "1Ki", "cpu": 2}, "tolerates": ["spot", "gpu", "spot"]}
    tasks = [
        TaskSpec("a", 1, requires={"zone": ["b", "a"], "os": ["linux"]}, **asks),
        TaskSpec("b", 1, **asks),
        TaskSpec("c", None, None, ["b", "a"], input_bytes={"b": 7}, runtimes={"y": 4, "x": 2}),
        TaskSpec("d", avoids={"zone": "c"}, max_attempts=2),
    ]
    spec = build_workflow(tasks, "cancel", 5, "lab")
    a, b, c, d = spec.tasks
    assert a.requires == (("os", "linux"), ("zone", ("a", "b")))
    assert (a.resources, a.tolerates) == ((("cpu", 2000), ("memory", 1_024_000)), ("gpu", "spot"))
    assert b == Task("b", 1, resources=a.resources, tolerates=a.tolerates)
    assert d == Task("d", avoids=(("zone", "c"),), max_attempts=2)
    assert [task.input_bytes for task in spec.tasks] == [(), (), (None, 7), ()]
    assert c.runtimes == (("x", 2), ("y", 4))
    assert spec.nominal_runtimes == [1, 1, 3, None]
    assert spec.shape.critical_path == 4
    assert build_workflow(spec.task_specs(), "cancel", 5, "lab") == spec
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(spec), type=WorkflowSpec) == spec


def test_empty_fields_are_the_same_as_none():
    spec = build_workflow([TaskSpec("a", 1, resources={}, input_bytes={})])
    assert (spec.tasks, spec.profiles, spec.moves_data) == ((Task("a", 1),), [ANYWHERE], False)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input_bytes": {"b": 1}}, "'b', which is not its parent"),
        ({"input_bytes": {"a": -1}}, "input_bytes -1 from 'a'"),
        ({"runtimes": {"x": math.nan}}, "kind 'x': runtime nan"),
        ({"requires": {"zone": []}}, "'zone' has 0 values"),
        ({"resources": {f"r{n}": 1 for n in range(33)}}, "33 resources; the limit is 32"),
        ({"tolerates": [""]}, "toleration has an empty name"),
        ({"max_attempts": 0}, "max_attempts 0"),
    ],
)
def test_a_bad_task_is_named(fields, cause):
    with pytest.raises(InvalidInputError, match=f"^task 'b'.*{cause}"):
        build_workflow([TaskSpec("a"), TaskSpec("b", parents=["a"], **fields)])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"capacity": (("cpu", -1000),)}, "amount -1 of 'cpu'"),
        ({"occupied": (("cpu", 1000),)}, "occupied needs a capacity"),
        ({"bandwidth": 0}, "bandwidth 0"),
        ({"price": math.inf}, "price inf"),
        ({"kind": ""}, "kind has an empty name"),
        ({"labels": {str(n): "" for n in range(257)}}, "257 labels; the limit is 256"),
    ],
)
def test_a_bad_machine_is_named(fields, cause):
    with pytest.raises(InvalidInputError, match=f"^machine 'm'.*{cause}"):
        MachineSpec("m", 1, **fields).check()


def test_only_a_workflow_id_may_look_like_an_airflow_run():
    limits.check_id("workflow", "etl@scheduled__2025-01-01T00:00:00+00:00")
    with pytest.raises(InvalidInputError, match="machine id"):
        limits.check_id("machine", "a:b")


def test_a_run_of_equal_tasks_is_checked_like_any_others():
    first = TaskSpec("a", 5, resources={"cpu": 0.5})
    equal = [TaskSpec(id, 5, parents=["a"], resources={"cpu": "2"}) for id in ("b", "c", "é")]
    spec = build_workflow([first, *equal])
    assert [(task.id, task.parents, task.resources) for task in spec.tasks[1:]] == [
        (id, (0,), (("cpu", 2000),)) for id in ("b", "c", "é")
    ]
    assert spec.profiles == [task.profile for task in spec.tasks]
    for id in ("", "x" * 257, "\ud800"):
        with pytest.raises(InvalidInputError, match=" id"):
            build_workflow([first, TaskSpec(id, 5, resources={"cpu": 0.5})])
