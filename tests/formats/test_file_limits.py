import gc
import gzip
import json
import tracemalloc

import pytest

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, TooLargeError
from flowtime_formats.documents.bounds import MAX_FILE_BYTES, MAX_VALUES
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file

TASK = b'{"tasks": [{"id": "a", "runtime": 1}]}'
MIB_OF_SPACE = gzip.compress(b" " * 2**20)


def test_the_limits_are_above_what_users_bring():
    assert limits.MAX_TASKS >= 100_000
    assert limits.MAX_EDGES >= 1_000_000
    assert read_workflow(gzip.compress(TASK) + MIB_OF_SPACE * 64).spec.ids == ("a",)


def test_gzip_is_not_expanded_past_the_limit():
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match="128 MiB"):
            read_workflow(MIB_OF_SPACE * 4096)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * MAX_FILE_BYTES


def test_a_file_is_not_read_past_the_limit(tmp_path):
    path = tmp_path / "sparse.json"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(TooLargeError, match=r"sparse\.json.*128 MiB"):
        read_workflow_file(path)


def test_the_garbage_collector_runs_again_after_a_refusal():
    with pytest.raises(InvalidInputError):
        read_workflow(b'{"tasks": []}')
    assert gc.isenabled()


def test_damaged_gzip():
    with pytest.raises(InvalidInputError, match="cut short"):
        read_workflow(gzip.compress(TASK)[:-9])


@pytest.mark.parametrize(
    ("start", "repeated", "times", "named"),
    [
        ('{"tasks":', "[", 100_000, "nested"),
        ("tasks: ", "[", 100_000, "nested"),
        ("", "- ", 100_000, "nested"),
        ("<adag>", "<a>", 100_000, "nested"),
        ('{"tasks": [', "0,", MAX_VALUES, "values"),
        ("tasks:\n", "- a\n", MAX_VALUES + 1, "values"),
        ("tasks:\n", "- a\n", MAX_VALUES // 2, "tasks"),
        ('<adag name="', "x", 6 * 2**20, "tag or comment"),
    ],
)
def test_endless_shapes(start, repeated, times, named):
    with pytest.raises(TooLargeError, match=named):
        read_workflow((start + repeated * times).encode())


@pytest.mark.parametrize("use", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"])
def test_yaml_aliases_cannot_multiply(use):
    levels = [f"a{n + 1}: &a{n + 1} {use.format(f'*a{n}')}" for n in range(40)]
    with pytest.raises(TooLargeError, match="aliases"):
        read_workflow("\n".join(["a0: &a0 {id: a}", *levels, "tasks: *a40"]).encode())


def test_xml_entities_are_never_expanded(tmp_path):
    other = tmp_path / "other.txt"
    other.write_text("text")
    for doctype in (
        '[<!ENTITY a "text">]',
        f'[<!ENTITY a SYSTEM "{other.as_uri()}">]',
        f'SYSTEM "{other.as_uri()}"',
    ):
        with pytest.raises(InvalidInputError, match="entities"):
            read_workflow(f'<!DOCTYPE adag {doctype}><adag><job id="&a;"/></adag>'.encode())


@pytest.mark.parametrize(
    "document",
    [
        '{"tasks": [{"id": "a"}, {"id": "b"}, {"id": "c"}]}',
        '{"workflow": {"specification": {"tasks": [{"id": "a"}, {"id": "b"}, {"id": "c"}]}}}',
        "pegasus: 5\njobs: [{id: a}, {id: b}, {id: c}]",
        '<adag><job id="a"/><job id="b"/><job id="c"/></adag>',
    ],
)
def test_the_task_limit_is_exact(document, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TASKS", 3)
    assert read_workflow(document.encode()).spec.ids == ("a", "b", "c")
    monkeypatch.setattr(limits, "MAX_TASKS", 2)
    with pytest.raises(TooLargeError, match="tasks; the limit is 2"):
        read_workflow(document.encode())


def test_inferred_edges_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EDGES", 99)
    tasks = [
        {"id": f"{key}{n}", key: ["f"]} for key in ("inputFiles", "outputFiles") for n in range(10)
    ]
    with pytest.raises(TooLargeError, match="edges"):
        read_workflow(json.dumps({"workflow": {"specification": {"tasks": tasks}}}).encode())
