import codecs
import gzip
import json

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from flowtime_formats.workflows.native import write_workflow
from tests.shared_data import ROOT

EXAMPLES = ROOT / "examples" / "workflows"
FIGURES = {
    "diamond.json": ("native", 4, 110.5, {"fetch", "transform", "publish"}),
    "training.yaml": ("native", 4, 1650.5, {"prepare", "train", "choose"}),
    "mosaic.dax": ("dax", 2, 56, {"project", "stitch"}),
    "wordcount.pegasus.yml": ("pegasus-yaml", 4, 70.5, {"split", "count", "sum"}),
    "variants.wfformat.json": ("wfformat", 2, 425.25, {"align", "call"}),
    "render.argo.yaml": ("argo", 10, 330, {"prepare", "draw"}),
}
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


def read(document):
    text = document if isinstance(document, str) else json.dumps(document)
    return read_workflow(text.encode())


def edges(spec):
    return {(parent, task.id) for task in spec.task_specs() for parent in task.parents}


def dax(body):
    return f"<adag>\n{body}\n</adag>"


def wfformat(*tasks):
    return {"workflow": {"tasks": [{"runtime": 1, **task} for task in tasks]}}


@pytest.mark.parametrize("name", FIGURES)
def test_examples(name):
    spec, format_name, warnings, *_ = read_workflow_file(EXAMPLES / name)
    assert (format_name, spec.edges, spec.shape.critical_path, set(spec.types)) == FIGURES[name]
    assert warnings == []
    assert read_workflow(write_workflow(spec)).spec == spec


@pytest.mark.parametrize("name", FIGURES)
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_however_a_file_is_saved_it_reads_the_same(name, saved_as):
    data = SAVED_AS[saved_as]((EXAMPLES / name).read_text())
    assert read_workflow(data) == read_workflow_file(EXAMPLES / name)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le", "cp1252"]
)
@pytest.mark.parametrize("id", ["naïve€5", "ÀÁÂÃÄÅ", "½÷§¶", "___$$$%%%^^^~~~"])
def test_an_unusual_id_in_a_short_file_is_kept(id, encoding):
    assert read_workflow(f"tasks:\n- id: {id}\n".encode(encoding)).spec.ids == (id,)


@pytest.mark.parametrize("start", [bytes(8), b"\0\0\0\x18ftypmp42", b"PK\x03\x04\x14\0"])
def test_a_binary_file_is_called_so(start):
    with pytest.raises(InvalidInputError, match="not text"):
        read_workflow(start + bytes(range(256)))


def test_an_assumed_encoding_is_a_warning_and_a_declared_one_is_not():
    native = read_workflow('{"tasks": [{"id": "café", "runtime": 1}]}'.encode("cp1252"))
    assert native.spec.ids == ("café",)
    assert "Windows-1252" in native.warnings[0]
    xml = '<?xml version="1.0" encoding="KOI8-R"?>' + dax('<job id="да" runtime="1"/>')
    declared = read_workflow(xml.encode("koi8-r"))
    assert (declared.spec.ids, declared.warnings) == (("да",), [])


def test_native_id_nulls_and_missing_runtime():
    file = read({"id": "w1", "tasks": [{"id": "a:b", "parents": None, "requires": None}]})
    assert (file.id, file.spec.ids, file.spec.runtimes) == ("w1", ("a:b",), (None,))
    assert "no runtime" in file.warnings[0]


def test_yaml_keeps_ids_and_labels_as_written_and_merges_defaults():
    spec = read(
        "tasks:\n"
        "- &base {id: 007, runtime: 1e3, requires: {gpu: true, cuda: 12.10}}\n"
        "- {<<: *base, id: no, parents: [007]}\n"
        "- {id: 'null', runtime: ~}\n"
        "---\n"
    ).spec
    assert (spec.ids, spec.runtimes) == (("007", "no", "null"), (1000, 1000, None))
    assert spec.tasks[1].requires == (("cuda", "12.10"), ("gpu", "true"))
    assert read("{tasks: [{id: a}]}").spec.ids == ("a",)


@pytest.mark.parametrize(
    ("document", "code", "named"),
    [
        ({"tasks": [{"id": "a", "parent": ["b"]}]}, "unknown_field", "`parent`.*'a'"),
        ({"tasks": [{"id": "a"}], "name": "x"}, "unknown_field", "`name`"),
        ({"tasks": [{"id": "a", "\x1b[2J": 1}]}, "unknown_field", r"\\x1b"),
        ({"tasks": [{"id": "a", "runtime": -1}]}, "invalid_runtime", "'a'"),
        ({"tasks": [{"id": "a", "runtime": float("nan")}]}, "invalid_runtime", "'a'"),
        ({"tasks": [{"id": "a", "runtime": "5"}]}, "invalid_runtime", "'a'"),
        ({"tasks": [{"id": "a", "runtime": True}]}, "invalid_input", "runtime.*'a'"),
        ({"tasks": [{"id": "a", "runtime": 10**400}]}, "invalid_input", "runtime.*'a'"),
        ({"tasks": [{"id": "a", "parents": "b"}]}, "invalid_input", "parents.*'a'"),
        ({"tasks": [{"id": "a", "parents": ["b"]}]}, "unknown_parent", "'b'"),
        ({"tasks": [{"id": "a"}, {"id": "a"}]}, "duplicate_task", "'a'"),
        ({"tasks": [{"id": "a", "parents": ["a"]}]}, "cycle", "'a' -> 'a'"),
        ({"tasks": [{"id": "\ud800"}]}, "invalid_input", "Unicode"),
        ({"tasks": []}, "empty_workflow", "no tasks"),
        ({"id": "a/b", "tasks": [{"id": "a"}]}, "invalid_id", "a/b"),
        ({"on_failure": "stop", "tasks": [{"id": "a"}]}, "invalid_input", "'stop'.*'cancel'"),
        ('{"tasks": [{"id": "a", "runtime": 1e999}]}', "invalid_runtime", "'a'"),
        ('{"tasks": [{"id": "a", "runtime": 1, "runtime": 2}]}', "invalid_syntax", "twice"),
        ('{"tasks": [\n{"id": "a"},\n]}', "invalid_syntax", "line [23]"),
        ('{\n// mine\n"tasks": []}', "invalid_syntax", "line 2.*JSON.*// mine"),
        ("tasks:\n- id: a\n  runtime: 1,5", "invalid_runtime", "'a'.*'1,5'"),
        ("tasks:\n- id: a\n  runtime: .inf", "invalid_runtime", "'a'"),
        ("tasks:\n- id: a\n  id: b", "invalid_syntax", "line 2.*'id' twice"),
        ("tasks:\n\t- id: a", "invalid_syntax", r"line 2.*\\t- id"),
        ("tasks: [{id: a}]\n---\ntasks: [{id: b}]", "invalid_syntax", "second document"),
        ("tasks: !!python/tuple []", "invalid_syntax", "python/tuple"),
        ("tasks: &a [*a]", "invalid_syntax", "alias 'a'"),
        (dax('<job name="x"/>'), "invalid_input", "line 2.*'id'"),
        (dax('<job id="a">'), "invalid_syntax", "line 3"),
        (dax('<jobs><job id="a"/></jobs>'), "invalid_input", "line 2: <job>"),
        (dax('<job id="a" runtime="1,339"/>'), "invalid_runtime", "'a'.*'1,339'"),
        (dax('<job id="a"/><job id="a"/>'), "duplicate_task", "'a'"),
        (dax('<job id="a"/><child ref="b"><parent ref="a"/></child>'), "unknown_parent", "'b'"),
        (
            "pegasus: 5\njobs: [{id: a}]\njobDependencies: [{id: b, children: [a]}]",
            "unknown_parent",
            "'b'",
        ),
        (wfformat({"name": "a", "parents": ["b"]}), "unknown_parent", "'b'"),
        (wfformat({"name": "a", "children": ["b"]}), "unknown_parent", "'b'"),
        (wfformat({"name": "a"}, {"name": "a"}), "duplicate_task", "'a'"),
    ],
)
def test_refusals_name_the_cause(document, code, named):
    with pytest.raises(InvalidInputError, match=named) as refusal:
        read(document)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"PK\x03\x04\x14\x00",
        b"<html><body/></html>",
        b"<!DOCTYPE html><html/>",
        b"[1, 2]",
        b'{"jobs": [{"id": "a", "runtime": 5}]}',
        b"cwlVersion: v1.2\nclass: Workflow\n",
        b"digraph { a -> b }",
        b"rule all:\n\tinput: 'x'\n",
    ],
)
def test_other_formats_get_the_list_of_ours(data):
    with pytest.raises(InvalidInputError, match=r"native.*DAX.*Pegasus 5.*WfFormat"):
        read_workflow(data)


def test_imported_runtimes_and_what_is_assumed():
    spec, _, warnings, *_ = read(
        dax(
            '<executable name="tool"><profile namespace="pegasus" key="runtime">7</profile>'
            '</executable><job id="negative" runtime="-2"/><job id="comma" runtime="13,39"/>'
            '<job id="quoted" name="tool"><profile namespace="pegasus" key="job.runtime">"4"'
            '</profile></job><job id="catalogued" name="tool" cores="8"/>'
            '<dax id="inner"><profile namespace="env" key="runtime">java</profile></dax>'
        )
    )
    assert spec.runtimes == (0, 13.39, 4, 7, None)
    assert warnings == [
        "negative runtime, read as 0: 1 task ('negative')",
        "no runtime, so it is estimated when scheduling and counted as 0 in the totals: "
        "1 task ('inner')",
        "a sub-workflow, read as one task in one slot: 1 task ('inner')",
    ]


def test_a_pegasus_job_falls_back_on_its_transformation():
    spec = read(
        "pegasus: '5.0'\n"
        "transformationCatalog: {transformations: [{name: t, profiles: {pegasus: {runtime: 9}}}]}\n"
        "jobs: [{id: a, name: t}, {id: b, name: t, profiles: {pegasus: {job.runtime: '2'}}}]"
    ).spec
    assert spec.runtimes == (9, 2)


def test_edges_are_inferred_from_files_only_where_none_is_declared():
    writer = {"name": "a", "files": [{"link": "output", "name": "f", "path": "/1/"}]}
    reader = {"name": "b", "files": [{"link": "input", "name": "f", "path": "/1/"}]}
    other = {"name": "c", "files": [{"link": "input", "name": "f", "path": "/2/"}]}
    inferred = read(wfformat(writer, reader, other))
    assert edges(inferred.spec) == {("a", "b")}
    assert "inferred" in inferred.warnings[0]
    declared = read(wfformat(writer, reader, {**other, "parents": ["b"]}))
    assert (edges(declared.spec), declared.warnings) == ({("b", "c")}, [])


@pytest.mark.parametrize(
    ("tasks", "ids"),
    [
        ([{"name": "a", "id": "1"}, {"name": "b", "id": "2", "parents": ["a"]}], ("a", "b")),
        ([{"name": "a", "id": 1}, {"name": "b", "id": 2, "parents": [1]}], ("1", "2")),
        ([{"name": "a", "id": "1"}, {"name": "a", "id": "2"}], ("1", "2")),
    ],
)
def test_wfformat_uses_the_key_that_parents_refer_to_else_the_unique_one(tasks, ids):
    assert read(wfformat(*tasks)).spec.ids == ids


def test_wfformat_joins_its_parts_and_says_what_it_leaves_out():
    tasks = [{"id": "a", "children": ["b", "gone"]}, {"id": "b"}, {"id": "c", "parents": ["b"]}]
    runs = [{"id": task, "runtimeInSeconds": at} for at, task in enumerate(["c", "b", "a", "x"])]
    spec, _, warnings, *_ = read(
        {"workflow": {"specification": {"tasks": tasks}, "execution": {"tasks": runs}}}
    )
    assert (spec.runtimes, edges(spec)) == ((2, 1, 0), {("a", "b"), ("b", "c")})
    assert [warning.split("(")[1] for warning in warnings] == ["'x')", "'gone')"]


def test_edges_in_the_wrong_case_are_never_dropped():
    dax = b'<adag><job id="a"/><job id="b"/><Child ref="b"><Parent ref="a"/></Child></adag>'
    assert read_workflow(dax).spec.edges == 1
    yaml = b"pegasus: '5.0'\njobs: [{id: a}, {id: b}]\njobdependencies: [{id: a, children: [b]}]"
    with pytest.raises(InvalidInputError, match="must be spelt 'jobDependencies'"):
        read_workflow(yaml)
