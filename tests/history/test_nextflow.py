import csv
import gzip

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.use import Use, cores_and_bytes
from flowtime_formats.history.files import is_history, read_history
from flowtime_formats.workflows.detect import read_workflow
from tests.shared_data import SHARED, needs_shared

GIB, EPOCH = 2**30, 1_772_438_400_000
READABLE = """\
name|status|cpus|memory|submit|duration|realtime|%cpu|peak_rss
ALIGN (a)|FAILED|4|8 GB|2026-03-02 08:00:00.000|9.5s|8s|-|-
ALIGN (a)|COMPLETED|4|16 GB|2026-03-02 08:00:10.000|1h 2m 3s|1h 2m|250.5%|1.5 GB
SORT (a)|COMPLETED|1|512 MB|2026-03-02 09:02:13.000|2.5s|750ms|0.0%|0
"""
RAW = f"""\
realtime|process|tag|exit|cpus|memory|submit|complete|%cpu|peak_rss
8000|ALIGN|a|137|4|{8 * GIB}|{EPOCH}|{EPOCH + 9500}|-|-
3720000|ALIGN|a|0|4|{16 * GIB}|{EPOCH + 10_000}|{EPOCH + 3_733_000}|250.5|{3 * GIB // 2}
750|SORT|a|0|1|{GIB // 2}|{EPOCH + 3_733_000}|{EPOCH + 3_735_500}|0.0|0
"""


@pytest.fixture
def read(tmp_path):
    def read(text, separator="\t"):
        (tmp_path / "trace").write_text(text.replace("|", separator))
        assert is_history(tmp_path / "trace")
        return read_history([tmp_path / "trace"])

    return read


def trace(*rows):
    """Each row is a name, the seconds of its submission and its end, and perhaps a status."""
    lines = [
        f"{name}|{''.join(status) or 'COMPLETED'}|{EPOCH + 1000 * submit}|{EPOCH + 1000 * end}|"
        f"{1000 * (end - submit)}\n"
        for name, submit, end, *status in rows
    ]
    return "".join(["name|status|submit|complete|realtime\n", *lines]).replace("|", "\t")


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("text", [READABLE, RAW], ids=["readable", "raw"])
def test_any_fields_values_and_separator_read_alike(read, text, separator):
    history = read(text, separator)
    align, sort = history.trace[0].workflow.tasks
    assert (align.id, align.type, align.runtime) == ("ALIGN (a)", "ALIGN", 3720)
    assert (cores_and_bytes(align.resources), align.used) == ((4, 16 * GIB), Use(2.505, 1.5 * GIB))
    assert (sort.runtime, sort.parents, sort.used) == (0.75, (0,), Use(0.0, None))
    assert history.observed[0].flowtime == pytest.approx(3735.5)
    assert any(note.endswith("does not repeat: 1.") for note in history.notes)


def test_values_may_hold_the_separator_and_line_breaks(read):
    tagged = read(RAW.replace("|a|", "|a,b|"), ",").trace[0].workflow
    assert tagged.ids == ("ALIGN (a,b)", "SORT (a,b)")
    script = "\n    sort x\t> y\n    "
    text = f"name|status|submit|script|realtime\nA|COMPLETED|{EPOCH}|{script}|1500\n"
    assert read(text + text.partition("\n")[2]).trace[0].workflow.runtimes == (1.5, 1.5)


def test_a_clock_that_is_a_little_behind_does_not_refuse_the_file(read):
    text = f"name|status|submit|duration|realtime\nA|COMPLETED|{EPOCH}|-412|0\n"
    assert read(text).observed[0].flowtime == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (READABLE[:-30], "line 4 has 5 of the 9 fields, so the file is cut short"),
        (READABLE.replace("COMPLETED", "ABORTED"), r"no finished task.*1 FAILED, 2 ABORTED"),
        (READABLE.partition("\n")[0], "no finished task.*only the header"),
        (READABLE.replace("realtime", "time"), "how long each task ran; add realtime to trace"),
        (READABLE.replace("submit", "queue"), "when each task ran; add submit to trace.fields"),
        (READABLE.replace("name", "hash"), "what each task is; add name to trace.fields"),
        (READABLE.replace("status", "hash"), "which tasks finished; add status to trace.fields"),
        (READABLE.replace("1h 2m|", "1h 2|"), "line 3.*realtime.*not a number with a unit"),
        (RAW.replace(str(EPOCH + 9500), "1.77E+12"), "line 2.*complete.*as Nextflow wrote it"),
    ],
    ids=range(9),
)
def test_a_refusal_names_the_cause(read, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read(text)


def test_thousands_are_not_taken_for_decimals(read):
    with pytest.raises(InvalidInputError, match="'8,000' is not a whole number"):
        read(RAW.replace("8000|", "8,000|").replace("3720000", "372"), ";")


def test_missing_requests_name_the_setting(read):
    notes = " ".join(read(trace(("A", 0, 1))).notes)
    assert "Add cpus and memory to trace.fields" in notes
    assert "Add %cpu and peak_rss to trace.fields" in notes


def test_a_pool_takes_a_trace_as_a_workflow():
    file = read_workflow(gzip.compress(trace(("A", 0, 2)).encode()), is_for_pool=True)
    assert (file.format, file.spec.runtimes) == ("nextflow-trace", (2,))


def test_the_wait_before_a_resume_is_not_observed(read):
    resumed = trace(("A", 0, 100, "CACHED"), ("B", 5000, 5050))
    assert read(resumed).observed[0].flowtime == 150


def test_a_folder_counts_each_task_once_and_names_what_it_leaves_out(tmp_path):
    first = trace(("A", 0, 100), ("B", 100, 120, "FAILED"))
    files = {
        "z/pipeline_info/first.txt": first,
        "z/pipeline_info/first.txt.1": first,
        "resumed.txt": trace(("A", 0, 100, "CACHED"), ("B", 5000, 5050)),
        "failed.txt": trace(("A", 7000, 7001, "FAILED")),
        "samples.csv": "sample,name,status\na,b,c\n",
        "params.json": '{"metadata": "x"}',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "reads.bam").write_bytes(gzip.compress(bytes(range(256))))
    history = read_history([tmp_path, tmp_path / "resumed.txt"])
    assert [(at, workflow.ids) for at, workflow in history.trace] == [(0, ("A",)), (5000, ("B",))]
    assert [one.flowtime for one in history.observed] == [100, 50]
    assert "failed.txt: the trace has no finished task" in history.notes[-2]
    assert "first.txt.1: each of its finished tasks is in another trace" in history.notes[-1]


def test_a_file_that_is_cut_short_is_not_passed_over_in_a_folder(tmp_path):
    with pytest.raises(InvalidInputError, match="no file in this folder is a Nextflow trace"):
        read_history([tmp_path])
    (tmp_path / "a.txt").write_text(trace(("A", 0, 1)))
    long = trace(*((f"A ({n})", n, 2 * n) for n in range(99)))
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(long.encode())[:-200])
    with pytest.raises(InvalidInputError, match=r"b\.txt\.gz.*cut short"):
        read_history([tmp_path])


@needs_shared
def test_real_files_have_the_expected_tasks_and_runtime(flowtime):
    rows = list(csv.DictReader((SHARED / "history/expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        run = flowtime("inspect", SHARED / "history" / row["file"], "--json")
        if row["tasks"] == "refuse":
            assert run.status == 1
            assert "no finished task" in run.err
            continue
        assert run.json["tasks"] == int(row["tasks"])
        assert run.json["total_runtime"] == pytest.approx(float(row["total_runtime"]), abs=0.051)
        assert run.json["critical_path"] < run.json["mean_flowtime"]
