import json
import shutil
from pathlib import Path

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.files import read_trace, write_trace
from flowtime_formats.traces.pool_trace import encode_pool_trace

POOL_TRACE_V1 = Path(__file__).parent / "samples" / "pool-trace-v1.json"
CLEAN = "arrival,workflow\n1200.5,a.json\n0,sub/b.json\n7.25,a.json\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25")
TRACES = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decimal commas": SEMICOLONS,
    "decimal commas in tabs": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": CLEAN.replace("1200.5", '"1200,5"').replace("7.25", '"7,25"'),
    "points in semicolons": CLEAN.replace(",", ";"),
    "thousands": SEMICOLONS.replace("1200", "1.200"),
    "spaced thousands": SEMICOLONS.replace("1200", "1\u00a0200"),
    "english thousands": CLEAN.replace("1200.5", '"1,200.50"'),
    "header": CLEAN.replace("arrival,workflow", " Arrival time (s) , WORKFLOW "),
    "padded quotes": CLEAN.replace("a.json", ' "a.json" '),
    "title": f'sep=;\n"Monday" arrivals, by workflow;\n;\n{SEMICOLONS}'.encode("cp1252"),
    "empty rows": CLEAN.replace("\n", "\n,\n\n# note\n"),
    "repeated header": CLEAN.replace("\n0,", "\narrival,workflow\n0,"),
    "extra columns": ",workflow,é,arrival\n0,a.json,,1200.5\n1,sub/b.json,x,0\n2,a.json,,7.25,",
    "windows paths": CLEAN.replace("/", "\\"),
    "iso": "arrival,workflow\n2026-03-01T01:20:00.5+01:00,a.json\n2026-03-01T00:00Z,sub/b.json\n"
    "2026-03-01 00:00:07.25 UTC,a.json",
    **{
        f"dates like {day}": f"arrival;workflow\n{day} 09:20:00.5;a.json\n{day} 9:00;sub/b.json\n"
        f"{day} 9:00:07.25 AM;a.json"
        for day in ("2026/03/04", "4 Mar 2026", "Wed, March 4, 2026", "13.03.2026", "3/13/2026")
    },
    "zones": "arrival,workflow\n4 Mar 2026 10:20:00.5 GMT+0100,a.json\n"
    "2026/03/04 09:00Z,sub/b.json\n2026/03/04 04:00:07.25 -05:00,a.json",
}


@pytest.fixture
def save(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a.json").write_text('{"tasks": [{"id": "a", "runtime": 1}]}')
    (tmp_path / "sub" / "b.json").write_text('{"tasks": [{"id": "b"}]}')

    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("name", TRACES)
def test_however_a_trace_is_saved_it_reads_the_same(name, save):
    trace = read_trace(save(TRACES[name]))
    assert [(at, *spec.ids) for at, spec in trace] == [(1200.5, "a"), (0, "b"), (7.25, "a")]


def test_three_decimals_follow_the_delimiter(save):
    for text in ("arrival;workflow\n109,266;a.json", "arrival,workflow\n109.266,a.json"):
        assert read_trace(save(text))[0].at == 109.266


def test_one_date_settles_whether_days_come_first(save):
    trace = read_trace(save("arrival,workflow\n01/03/2026,a.json\n13/03/2026,a.json"))
    assert [arrival.at for arrival in trace] == [0, 12 * 86_400]


def test_each_workflow_is_read_and_warned_about_once(save, caplog):
    first, second = read_trace(save("arrival,workflow\n0,sub/b.json\n1,./sub/../sub/b.json"))
    assert first.workflow is second.workflow
    assert caplog.text.count("no runtime") == 1


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("arrival;workflow\n1.200;a.json\n7,25;a.json", "line 2.*'1.200' is ambiguous"),
        ("arrival;workflow\n0;a.json\n1.200;a.json", "line 3.*ambiguous"),
        ('arrival,workflow\n"1,200",a.json', "line 2.*ambiguous"),
        ("arrival;workflow\n1.5;a.json\n2,5;a.json", "line 3.*decimal mark.*line 2"),
        ("workflow,arrival\na.json,1,5", "line 2: 3 values under 2 columns"),
        ("arrival,workflow\n\n-1,a.json", "line 3.*negative"),
        ("arrival,workflow\n1e999,a.json", "line 2.*1e999"),
        ("arrival,workflow\nnan,a.json", "line 2.*not a number"),
        ("arrival,workflow\n01/02/2026,a.json", "line 2.*ISO 8601"),
        ("arrival,workflow\n13/02/2026,a.json\n02/13/2026,a.json", "line 3.*line 2"),
        ("arrival,workflow\n2026/13/04,a.json", "line 2.*ISO 8601"),
        ("arrival,workflow\n4 Mar 26,a.json", "line 2.*ISO 8601"),
        ("arrival,workflow\n4 Mar 2026 09:00 IST,a.json", "line 2.*offset"),
        ("arrival,workflow\n2026-02-30,a.json", "line 2.*ISO 8601"),
        ("arrival,workflow\n2026-01-01,a.json\n20260102,a.json", "line 3.*not a time"),
        ("arrival,workflow\n2026-01-01T00:00Z,a.json\n2026-01-02,a.json", "line 3.*time zone"),
        ("arrival,workflow\n,a.json", "line 2.*'arrival' is empty"),
        ("arrival,workflow\n0,gone.json", r"line 2: .*gone\.json: cannot read"),
        ("arrival,workflow\n0,\x1b[2J", r"line 2: .*\\x1b"),
        ("arrival,workflow\n0,table.csv", "line 2: .*WfFormat"),
        ('arrival,workflow,note\n0,a.json,"open\n1,a.json,', "line 2.*quotation mark"),
        ("arrival (ms),workflow\n5,a.json", r"no header.*arrival \(ms\)"),
        ("arrival,Arrival,workflow\n1,2,a.json", "two columns"),
        ("arrival,workflow\n", "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\x14\x00", "as CSV"),
        ('{"tasks": []}', "not a pool's trace"),
    ],
)
def test_trace_refusals_name_the_line_and_the_cause(content, named, save):
    with pytest.raises(InvalidInputError, match=rf"table\.csv: .*{named}"):
        read_trace(save(content))


@pytest.mark.usefixtures("save")
def test_a_written_trace_is_exact_movable_and_holds_no_formula(tmp_path, tmp_path_factory):
    names = ["=1+1", "-x", "@y", " z", "#1", 'é, "q".json']
    rows = [
        (index / 3, shutil.copy(tmp_path / "a.json", tmp_path / name))
        for index, name in enumerate(names)
    ]
    write_trace(tmp_path / "out.csv", rows)
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "copy") / "out.csv"
    assert [arrival.at for arrival in read_trace(moved)] == [at for at, _ in rows]
    assert [line.split(",")[1][:2] for line in moved.read_text().splitlines()[1:6]] == ["./"] * 5


def test_standard_fleets():
    fleet = read_fleet("6x4")
    assert [m.speed for m in fleet] == [s for s in (0.5, 1, 2, 3, 4, 6) for _ in range(4)]
    assert [m.id for m in fleet] == sorted({m.id for m in fleet})
    for text in ("7x1", "0x3", "2x0", "6x999999", "6by4", ""):
        with pytest.raises(InvalidInputError):
            read_fleet(text)


@pytest.mark.parametrize(
    "content",
    [
        "id,speed,slots,labels\na,0.5,,\nb,2,4,gpu=a100 zone=eu west\n",
        'Fleet;;\n\nLabel;ID; Speed ;Slots;Owner\n;a;0,5;;x\n"gpu = a100; zone=eu west";b;2;4,0;y',
        "id\tspeed\tslots\tlabels\na\t0.5\nb\t2\t4\tgpu=a100\u00a0zone=eu west".encode("utf-16"),
    ],
)
def test_however_a_fleet_is_saved_it_reads_the_same(content, save):
    assert read_fleet(str(save(content))) == [
        MachineSpec("a", 0.5),
        MachineSpec("b", 2, 4, {"gpu": "a100", "zone": "eu west"}),
    ]


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ("a,0", "line 2.*speed"),
        ("a,1\na,2", "line 3.*'a'.*line 2"),
        ("a b,1", "line 2.*'a b'"),
        ("a,1,1.5", "line 2.*whole"),
        ("a,1,0", "line 2.*slots"),
        ("a,1,1,gpu", "line 2.*'gpu'"),
        ("a,1,1,x=1 x=2", "line 2.*two values"),
        ("a,1\nb,2\nTotal,3", "line 4.*summary"),
    ],
)
def test_fleet_refusals_name_the_line_and_the_cause(rows, named, save):
    with pytest.raises(InvalidInputError, match=named):
        read_fleet(str(save(f"id,speed,slots,labels\n{rows}")))


def test_a_pool_trace_of_version_1_is_a_trace_and_a_fleet():
    machines = [MachineSpec("cpu", 1.0), MachineSpec("gpu", 4.0, 2, {"gpu": "a100"})]
    tasks = [TaskSpec("a", 2.5, "load"), TaskSpec("b", None, None, ["a"], {"gpu": "a100"})]
    arrivals = [Arrival(1772357400.125, build_workflow(tasks, "cancel"))]
    assert read_trace(POOL_TRACE_V1) == arrivals
    assert read_fleet(str(POOL_TRACE_V1)) == machines
    stored = json.loads(POOL_TRACE_V1.read_text())
    assert json.loads(encode_pool_trace(machines, arrivals)) == stored | {"version": 3}


def test_pool_trace_refusals(save):
    with pytest.raises(InvalidInputError, match="version 4, from a newer release"):
        read_trace(save(POOL_TRACE_V1.read_text().replace('"version": 1', '"version": 4')))
    with pytest.raises(InvalidInputError, match="no workflows"):
        read_trace(save(encode_pool_trace([], [])))
    with pytest.raises(InvalidInputError, match="no machines"):
        read_fleet(str(save(encode_pool_trace([], []))))


@pytest.mark.parametrize("arrival", ["20260301", "1772357400000"])
def test_arrivals_that_are_dates_or_milliseconds_are_refused(save, arrival):
    with pytest.raises(InvalidInputError, match=r"line 2.*looks like.*ISO 8601"):
        read_trace(save(f"arrival,workflow\n{arrival},a.json\n"))


def test_arrivals_that_may_be_day_numbers_are_warned_of(save, caplog):
    read_trace(save("arrival,workflow\n46082.3958,a.json\n"))
    assert "read as seconds, but look like" in caplog.text


def test_a_column_that_is_nearly_slots_is_warned_of(save, caplog):
    read_fleet(str(save("id,speed,num_slots\na,1,4\n")))
    assert "'num_slots' is not read" in caplog.text


def test_a_decimal_comma_cannot_hide_in_an_untitled_column(save):
    assert read_fleet(str(save("id,speed,\na,1,spare\n"))) == [MachineSpec("a", 1.0)]
    with pytest.raises(InvalidInputError, match="line 2: 3 values under 2 columns"):
        read_fleet(str(save("id,speed,\na,1,5\n")))
