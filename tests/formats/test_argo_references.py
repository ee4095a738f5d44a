"""Argo files with several objects, and with references to other files."""

import json

import pytest
import yaml

from flowtime_core.errors import InvalidInputError
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.template_files import bundle, read_templates
from tests.formats.test_argo import POD, call, dag, given, workflow

TIMED = POD | {"metadata": {"annotations": {"flowtime.io/runtime": "5"}}}
SECRET = {"apiVersion": "v1", "kind": "Secret"}


def template(name, main, kind="WorkflowTemplate", **spec):
    spec = {"entrypoint": "main", "templates": [{"name": "main", **main}, TIMED], **spec}
    about = {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}}
    return about | {"spec": spec}


def uses(name, owner="lib", template="pod", cluster=False, **fields):
    reference = {"name": owner, "template": template, "clusterScope": cluster}
    return {"name": name, "templateRef": reference, **fields}


LIBRARY = template("lib", dag(call("x"), call("y")))


def text_of(*documents):
    return yaml.safe_dump_all(documents).encode()


def ids(data, templates=()):
    return sorted(read_workflow(data, templates).spec.ids)


def test_a_template_may_refer_to_itself():
    assert ids(text_of(template("own", dag(uses("a", "own"))))) == ["a"]


@pytest.mark.parametrize("kind", ["Workflow", "WorkflowTemplate"])
def test_other_documents_of_the_file_are_found_in_any_order(kind):
    main = template("main", dag(uses("a", template="main")), kind)
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [LIBRARY, main]}).encode()
    for data in (text_of(main, LIBRARY), text_of(SECRET, LIBRARY, main), listed):
        assert ids(data) == ["a.x", "a.y"]


@pytest.mark.parametrize("end", [b"---", b"---\n", b"---\n# nothing\n---\n", b"...\n"])
def test_empty_documents_are_ignored(end):
    assert ids(b"---\n" + text_of(LIBRARY) + end) == ["x", "y"]


def test_a_template_of_the_cluster_is_not_one_of_the_namespace():
    main = workflow(dag(uses("a", cluster=True)))
    assert ids(text_of(main, LIBRARY | {"kind": "ClusterWorkflowTemplate"})) == ["a"]
    with pytest.raises(InvalidInputError, match="ClusterWorkflowTemplate 'lib', which was not"):
        ids(text_of(main, LIBRARY))


def test_a_workflow_overrides_the_template_that_it_is_made_from():
    loop = {
        "withSequence": {"start": "{{workflow.parameters.a}}", "end": "{{workflow.parameters.b}}"}
    }
    base = template("base", dag(call("n", **loop)), arguments=given(a=1, b=9), priority=3)
    spec = {"workflowTemplateRef": {"name": "base"}, "arguments": given(b=2)}
    main = {
        "apiVersion": base["apiVersion"],
        "kind": "CronWorkflow",
        "spec": {"workflowSpec": spec},
    }
    read = read_workflow(text_of(main), [base]).spec
    assert (read.ids, read.priority) == (("n(0)", "n(1)"), 3)


def test_templates_come_from_files_and_folders_and_travel_with_the_workflow(tmp_path, caplog):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "lib.yml").write_bytes(text_of(SECRET, LIBRARY))
    (tmp_path / "other.yaml").write_bytes(text_of(template("unused", {"dag": "broken"})))
    (tmp_path / "helm.yaml").write_text("spec: {{ .Values.spec }}")
    data = text_of(template("main", dag(uses("a"))))
    for path in (tmp_path, tmp_path / "deep" / "lib.yml"):
        templates = read_templates([path])
        assert ids(data, templates) == ids(bundle(data, templates)) == ["a"]
    assert "helm.yaml is left out" in caplog.text
    assert bundle(b"<adag/>", templates) == b"<adag/>"
    with pytest.raises(InvalidInputError, match=r"gone\.yaml: cannot read it"):
        read_templates([tmp_path / "gone.yaml"])


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (text_of(LIBRARY | {"kind": "Sensor"}), "holds a 'Sensor'"),
        (text_of(SECRET, SECRET), "Kubernetes 'Secret'"),
        (text_of(LIBRARY, template("two", dag(call("a")))), r"2 workflows \('lib', 'two'\)"),
        (text_of(template("lib", {}, entrypoint=None)), "no 'entrypoint'.*--templates"),
        (text_of(workflow(dag(uses("a", template="t"))), LIBRARY), "no template 't' in the Work"),
    ],
)
def test_a_refusal_names_the_cause(data, named):
    with pytest.raises(InvalidInputError, match=named):
        read_workflow(data)


def test_a_no_break_space_is_named_or_does_no_harm():
    text = text_of(template("w", dag(call("a"), call("b", depends="a")))).decode()
    expected, refused = read_workflow(text.encode()).spec, 0
    for at in (at for at, character in enumerate(text) if character == " "):
        try:
            read = read_workflow(f"{text[:at]}\xa0{text[at + 1 :]}".encode()).spec
        except InvalidInputError as refusal:
            read, refused = expected, refused + 1
            line = text.count("\n", 0, at) + 1
            assert f"line {line} has a no-break space" in str(refusal)
        assert read == expected
    assert refused
