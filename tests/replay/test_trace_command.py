import shutil

import pytest
from msgspec.structs import replace

from flowtime_formats.traces.files import read_trace
from flowtime_formats.workflows.detect import read_workflow_file
from flowtime_simulator.generator.arrivals import generate_trace
from tests.shared_data import ROOT

FILES = [ROOT / "examples" / "workflows" / name for name in ("diamond.json", "mosaic.dax")]


def test_a_trace_of_files_reads_back_as_it_was_drawn(flowtime, tmp_path):
    out = tmp_path / "new folder" / "trace.csv"
    flowtime("trace", "--rate", 9, "--count", 50, "--seed", 3, *FILES, "--out", out)
    workflows = [read_workflow_file(file).spec for file in FILES]
    assert read_trace(out) == generate_trace(9, 50, 3, workflows)


def test_a_generated_trace_is_fixed_by_its_seed_and_can_be_moved(flowtime, tmp_path):
    def make(folder, seed):
        out = tmp_path / folder / "trace.csv"
        flowtime("trace", "--rate", 9, "--count", 20, "--seed", seed, "--out", out)
        return read_trace(out)

    first = make("a", 1)
    assert first == make("b", 1) != make("c", 2)
    shutil.move(tmp_path / "a", tmp_path / "moved")
    assert read_trace(tmp_path / "moved" / "trace.csv") == first


def test_shape_size_and_rate_changes_are_followed(flowtime, tmp_path):
    out = tmp_path / "trace.csv"
    options = ["--shape", "montage", "--min-tasks", 70, "--distinct", 2, "--rate-from", "5000=3600"]
    flowtime("trace", "--rate", 0, "--count", 100, "--out", out, *options)
    trace = read_trace(out)
    assert all(5000 < at < 5200 for at, _ in trace)
    workflows = {workflow for _, workflow in trace}
    assert [(len(each.ids), each.types[0]) for each in workflows] == [(70, "mProjectPP")] * 2


def test_requests_and_data_change_nothing_else(flowtime, tmp_path):
    def make(name, *options):
        flowtime("trace", "--rate", 9, "--count", 9, "--out", tmp_path / name, *options)
        return read_trace(tmp_path / name)

    plain, full = make("a.csv"), make("b.csv", "--requests", "--data", 0.3)
    assert all(workflow.is_choosy and workflow.moves_data for _, workflow in full)
    for (at, each), arrival in zip(full, plain, strict=True):
        bare = tuple(replace(task, resources=(), input_bytes=()) for task in each.tasks)
        assert (at, replace(each, tasks=bare)) == arrival


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rate", "0"], "above 0"),
        (["--rate", "nan"], "rate nan"),
        (["--count", 10**9], "at most 1,000,000"),
        (["--rate-from", "noon"], "7200=48"),
        (["--shape", "ligo"], "unknown shape 'ligo'"),
        (["--min-tasks", 9, "--max-tasks", 3], "above --max-tasks"),
        (["--max-tasks", 10**30], "5,000,000"),
        (["--shape", "sipht", FILES[0]], "do not go with files"),
        (["--requests", FILES[0]], "do not go with files"),
        (["--data", "nan"], "--data nan"),
        (["absent.json"], "absent.json"),
        (["--out", "."], "is a folder"),
    ],
)
def test_bad_options_are_named_and_write_nothing(flowtime, tmp_path, options, message):
    rate = [] if "--rate" in options else ["--rate", 9]
    run = flowtime("trace", *rate, "--count", 5, "--out", tmp_path / "t.csv", *options)
    assert run.status == 1
    assert message in run.err
    assert not list(tmp_path.iterdir())


def test_a_name_that_is_too_long_is_refused(flowtime, tmp_path):
    run = flowtime("trace", "--rate", 9, "--count", 5, "--out", tmp_path / ("x" * 300))
    assert run.status == 1
    assert "too long" in run.err


def test_a_workflow_file_is_not_overwritten(flowtime, tmp_path):
    copy = shutil.copy(FILES[0], tmp_path / "mine.json")
    assert "overwrite" in flowtime("trace", "--rate", 9, "--count", 5, copy, "--out", copy).err
    assert copy.read_bytes() == FILES[0].read_bytes()
