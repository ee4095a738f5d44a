import csv
import random
from collections import Counter

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_formats.workflows.job_shop import read_job_shop, read_job_shop_file
from tests.formats.test_mutated_files import mutate, outcome
from tests.shared_data import ROOT, SHARED, needs_shared

EXAMPLE = (ROOT / "examples" / "job-shop.fjs").read_bytes()
EXPECTED = SHARED / "job-shops" / "expected.csv"
ROWS = list(csv.DictReader(EXPECTED.read_text().splitlines())) if EXPECTED.exists() else []


def check_shop(data):
    workflows, machines = read_job_shop(data)
    kinds = {machine.kind for machine in machines}
    assert len(kinds) == len(machines)
    for workflow in workflows:
        assert all(
            task.runtimes and task.runtimes.keys() <= kinds for task in workflow.task_specs()
        )


def test_a_job_is_a_chain_with_runtimes_by_machine():
    workflows, machines = read_job_shop(EXAMPLE)
    assert machines == [MachineSpec(name, 1, kind=name) for name in ("m1", "m2", "m3")]
    assert [(t.id, t.runtime, t.parents, t.runtimes) for t in workflows[1].task_specs()] == [
        ("j2-o1", None, (), {"m2": 3}),
        ("j2-o2", None, ("j2-o1",), {"m1": 2, "m3": 4}),
        ("j2-o3", None, ("j2-o2",), {"m2": 5, "m3": 2}),
    ]


@pytest.mark.parametrize(
    "data",
    [
        EXAMPLE.replace(b"\n", b" \r\n\r\n").replace(b" ", b"\t"),
        b"# three jobs\n" + EXAMPLE.replace(b" 1.7", b"").replace(b"  ", b"\n"),
        EXAMPLE.decode().encode("utf-16"),
    ],
)
def test_however_it_is_saved_it_reads_the_same(data):
    assert read_job_shop(data) == read_job_shop(EXAMPLE)


def test_machines_may_be_numbered_from_0():
    assert [machine.id for machine in read_job_shop(b"1 2\n1 1 0 5").machines] == ["m0", "m1"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("tasks: []", "starts with its numbers"),
        ("2 2\n1 1 1 5", "ends before job 2"),
        ("1 2\n1 1 1 5\n1 1 1 5", "line 3.*only 1 jobs"),
        ("1 2\n1 1 1 5 7", "line 2, job 1.*numbers left"),
        ("1 2\n1 1 3 5", "line 2, job 1: a machine is '3'"),
        ("1 2\n1 1 1 -5", "line 2, job 1: the time '-5'"),
        ("1 2\n1 0", "number of machines is '0'"),
        ("1 2\n1 2 1 5 1 6", "two times on machine 1"),
        ("1 2\n1 2 0 5 2 6", "both from 0 and up to 2"),
        ("1 999999999\n1 1 1 5", "number of machines"),
    ],
)
def test_refusals_name_the_cause(text, named):
    with pytest.raises(InvalidInputError, match=named):
        read_job_shop(text.encode())


def test_mutated_job_shops():
    rng = random.Random(0)
    outcomes = Counter(outcome(check_shop, mutate(EXAMPLE, rng)) for _ in range(600))
    assert outcomes.keys() == {"read", "refused"}


@needs_shared
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_brandimartes_shops(row):
    path = SHARED / "job-shops" / row["file"]
    workflows, machines = read_job_shop_file(path)
    assert sum(len(workflow.ids) for workflow in workflows) == int(row["tasks"])
    assert sum(workflow.edges for workflow in workflows) == int(row["edges"])
    assert row["notes"].startswith(f"{len(workflows)} jobs, {len(machines)} machines")
    check_shop(path.read_bytes())
