"""Commands in a workflow file."""

import json
import re
from pathlib import Path

import pytest
import redis

from flowtime_cli.runnable import read_runnable
from flowtime_core.errors import InvalidInputError
from flowtime_formats.workflows.detect import read_workflow
from tests.shared_data import ROOT


def runnable(tmp_path, document, name="work.json"):
    (tmp_path / name).write_text(json.dumps(document))
    return read_runnable(tmp_path / name, {})


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_command_stays_as_it_was_written(end):
    lines = ["tasks:", "- {id: a, command: true}", "- {id: b, command: [sleep, 1.50, no, '']}"]
    lines += ["- id: c", "  command: |", "    cd é", "    ls"]
    assert read_workflow(end.join(lines).encode()).commands == {
        "a": "true",
        "b": ["sleep", "1.50", "no", ""],
        "c": "cd é\nls",
    }


def test_a_no_break_space_in_a_command_is_told_of(tmp_path, capsys):
    runnable(tmp_path, {"tasks": [{"id": "a", "command": "echo a >\xa0b"}]})
    [warning] = capsys.readouterr().err.splitlines()  # and the missing runtime is not
    assert "a no-break space in `command`" in warning and "('a')" in warning


def test_a_file_with_commands_is_the_same_workflow_and_none_is_stored(pool, redis_server):
    plain, secret = {"id": "a", "runtime": 2}, "the-secret-word"
    files = [json.dumps({"tasks": [t]}).encode() for t in (plain | {"command": secret}, plain)]
    assert read_workflow(files[0]).spec == read_workflow(files[1]).spec
    assert pool.submit_file(files[0], id="w") == pool.submit_file(files[1], id="w")
    with redis.Redis.from_url(redis_server.url) as store:
        store.config_set("rdbcompression", "no")
        stored = [store.dump(key) or b"" for key in store.scan_iter(f"*{pool.id}*")]
    assert stored and not any(secret.encode() in value for value in stored)


@pytest.mark.parametrize(
    ("task", "refusal"),
    [
        ({}, "task 'a' has no `command`"),
        ({"command": " "}, "task 'a' has an empty `command`"),
        ({"command": []}, "task 'a' has an empty `command`"),
        ({"command": ["", "x"]}, "task 'a' has an empty `command`"),
        ({"command": ["echo", "\0"]}, "task 'a' has a NUL"),
        ({"command": ["sleep", 1]}, r"Expected `str`, got `int` .*command\[1\]` \(id 'a'\)"),
        ({"command": "ls", "noop": True}, "task 'a' is a noop"),
        ({"command": "ls", "paused": True}, "task 'a' is `paused`"),
    ],
)
def test_a_task_that_cannot_be_run_is_refused(tmp_path, task, refusal):
    with pytest.raises(InvalidInputError, match=f"work.json: {refusal}"):
        runnable(tmp_path, {"tasks": [{"id": "a", **task}]})


def test_a_workflow_that_cannot_be_run_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="it is `open`"):
        runnable(tmp_path, {"open": True, "tasks": [{"id": "a", "command": "ls"}]})
    with pytest.raises(InvalidInputError, match="only a native workflow has commands"):
        read_runnable(ROOT / "examples/workflows/mosaic.dax", {})


def test_each_run_has_a_new_id_and_the_same_types(tmp_path):
    tasks = [{"id": id, "command": "ls"} for id in ("a-1", "x" * 256, "x" * 255 + "y")]
    document = {"tasks": [*tasks, {"id": "b", "command": "ls", "type": "own"}]}
    first, second = (runnable(tmp_path, document, "-my work (2).json") for _ in range(2))
    assert first.id != second.id and first.id.startswith("my-work-2-")
    assert first.spec == second.spec
    assert re.fullmatch("my-work-2@[0-9a-f]{8}/a-1", first.spec.types[0])
    assert first.spec.types[3] == "own"
    assert len(set(first.spec.types)) == 4 and max(map(len, first.spec.types)) == 256

    many = [{"id": f"part-{n}", "command": "ls"} for n in range(1001)]
    assert set(runnable(tmp_path, {"id": "big", "tasks": many}).spec.types) == {"big/part-#"}


def test_files_of_one_name_share_their_types_only_if_they_have_one_id(tmp_path, monkeypatch):
    def types(folder, **fields):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        return runnable(Path(), {"tasks": [{"id": "a", "command": "make"}], **fields}).spec.types

    assert types("ours") != types("theirs")
    assert types("ours") == read_runnable(tmp_path / "theirs/../ours/work.json", {}).spec.types
    assert types("ours", id="nightly") == types("theirs", id="nightly") == ("nightly/a",)
