"""A pool that uses every event, stored as its events, its checkpoint and an ended workflow.

A new format gets a new file, from `python -m tests.core.stored_story`. The old ones stay.
"""

from pathlib import Path

from msgspec import msgpack

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.pool import Pool
from flowtime_core.storage import codec
from flowtime_planner.policy import RULES

FOLDER = Path(__file__).parent / "samples"


def story():
    work = Transaction(Pool("sample"))
    work.configure({"shares": {"lab": 2}, "cost_weight": 5, "retry_delay": 10, "max_attempts": 1})
    work.set_clock(5000.0)
    work.set_clock(100.0)
    for id in "abc":
        real = {"bandwidth": 10.0, "kind": id, "price": 36.0, "taints": ("spot",)}
        work.put_machine(id, 1, capacity=(("cpu", 4000),), occupied=(("cpu", 500),), **real)
    work.heartbeat("a")
    work.delete_machine("c")
    needs = {"resources": {"cpu": 2}, "tolerates": ["spot"]}
    spec = build_workflow([TaskSpec("first", 10, "step", **needs)], "continue", 1, "lab", "nightly")
    work.submit("grows", "k0", spec, is_open=True)
    work.submit("fails", "k1", spec)
    work.assign(RULES["slack"], Request())
    child = {"id": "next", "parents": ["first"], "input_bytes": {"first": 50}, "paused": True}
    work.add_tasks("grows", [child | needs, {"id": "spare"}], close=True)
    work.set_clock(110.0)
    work.receive([Report("started", "k0-0-1", 101, machine="a"), Report("failed", "k1-0-1")])
    work.receive([Report("finished", "k0-0-1"), Report("skipped", workflow="grows", task="spare")])
    work.retry("fails")
    work.receive([Report("started", workflow="fails", task="first", machine="a")])
    work.cancel("fails")
    work.assign(RULES["slack"], Request())
    _share_the_pool(work)
    return work


def _share_the_pool(work):
    """Sizing, limits, leases and preemption, which format 3 added."""
    work.configure({"sizing": True, "limits": {"licence": 2}})
    work.put_machine("d", 1, labels={"own": "yes"}, capacity=(("cpu", 2000),))
    work.clear_machine("d")
    own = {"resources": {"cpu": 2}, "requires": {"own": "yes"}, "holds": {"licence": 1}}
    long = build_workflow([TaskSpec("long", 1000, "step", **own), TaskSpec("wait", 5, noop=True)])
    work.submit("long", "k2", long)
    work.adjust("long", {"preemptible": True, "lease": 60.0, "deadline": 9000.0, "max_running": 1})
    work.assign(RULES["slack"], Request(workflow="long"))
    work.receive([Report("started", "k2-0-1")])
    work.add_tasks("long", [{"id": "long", "resources": {"cpu": 1}}])
    work.set_clock(120.0)
    work.finish_noops()
    work.assign(RULES["slack"], Request(workflow="long"))
    work.submit("urgent", "k3", build_workflow([TaskSpec("now", 10, "step", **own)], priority=9))
    work.assign(RULES["slack"], Request())
    work.set_clock(300.0)
    work.expire_leases()
    work.assign(RULES["slack"], Request())
    work.set_clock(310.0)
    work.receive([Report("finished", "k3-0-1", used={"cpu": 0.5})])


if __name__ == "__main__":
    work = story()
    parts = [
        codec.encode_events(work.events),
        codec.encode_checkpoint(work.pool),
        codec.encode_workflow(work.ended[-1]),
    ]
    (FOLDER / f"format-{codec.FORMAT_VERSION}.msgpack").write_bytes(msgpack.encode(parts))
