"""Which small files the service reads at once, and which wait for a child process."""

import asyncio
import base64
import gzip
import json

import pytest

from flowtime_service import file_reader
from tests.history.test_argo import node, workflow

ARGO = """
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: loop}
spec:
  entrypoint: main
  templates:
  - {name: main, steps: [[{name: part, template: work, withSequence: {count: "%d"}}]]}
  - {name: work, container: {image: busybox}}
"""


def native(count):
    return json.dumps({"tasks": [{"id": f'C:\\runs\\"é" && *{n}'} for n in range(count)]}).encode()


@pytest.mark.parametrize(
    "body, tasks, needs_a_child",
    [
        (native(3), 3, False),
        (native(3).decode().encode("utf-16"), 3, False),
        (gzip.compress(native(3)), 3, False),
        (gzip.compress(native(3000)), 3000, True),
        ((ARGO % 3).encode(), 3, False),
        ((ARGO % 3000).encode(), 3000, True),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_small_body_waits_for_a_child_only_if_it_expands(monkeypatch, body, tasks, needs_a_child):
    sent = []

    async def in_child_process(work, data):
        sent.append(data)
        return work(data)

    monkeypatch.setattr(file_reader, "in_child_process", in_child_process)
    assert len(asyncio.run(file_reader.read_file(body)).spec.ids) == tasks
    assert bool(sent) == needs_a_child


def test_a_finished_workflow_whose_nodes_expand_keeps_its_runtimes(monkeypatch):
    async def in_child_process(work, data):
        return work(data)

    monkeypatch.setattr(file_reader, "in_child_process", in_child_process)
    nodes = json.dumps(dict([node("", 0, 7, message="x" * 50_000)]))
    packed = base64.b64encode(gzip.compress(nodes.encode())).decode()
    body = json.dumps(workflow(compressedNodes=packed)).encode()
    assert asyncio.run(file_reader.read_file(body)).spec.runtimes == (7,)
