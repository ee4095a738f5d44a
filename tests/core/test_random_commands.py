"""Random commands, with every invariant checked after each, and three copies kept equal.

Each call for assignments is also made on a planner loaded afresh, which must decide the same.
"""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import FlowtimeError, InvariantError
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.caller import Wait
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state import ranks, waiting
from flowtime_core.state.invariants import validate
from flowtime_core.state.pool import Pool
from flowtime_core.state.transitions import apply
from flowtime_core.storage.codec import decode_checkpoint, decode_events, encode_events, facts_of
from flowtime_core.storage.codec import encode_checkpoint as encode
from flowtime_model.actor import actor_of
from flowtime_planner.policy import RULES
from tests.core.pools import Driver, independent
from tests.model.models import random_model

MACHINES = st.sampled_from("abc")
WORKFLOWS = st.sampled_from("uvwxyz")
LABELS = st.sampled_from([{}, {}, {}, {"gpu": "yes"}])
POLICIES = RULES | {"actor": actor_of(random_model(temperature=2.0))}
RESOURCES = st.sampled_from(
    [{}, {"cpu": 1}, {"cpu": "2500m", "memory": "1Gi"}, {"fpga": 1}, {"cpu": 0}, {"cpu": 0.3125}]
)
CAPACITIES = [{"cpu": 4, "memory": "2Gi"}, {"cpu": 3, "memory": "8Gi", "fpga": 1}]
HOLDS = st.sampled_from([{}, {}, {"lock": 1}, {"seats": 2}, {"lock": 1, "seats": 1}])
RARELY = st.sampled_from([False] * 5 + [True])
REPORT_TYPES = st.sampled_from(
    ["started", "finished", "finished", "failed", "failed", "lost", "skipped", "declined"]
)
FAILURES = st.sampled_from(
    [{}, {"used": {"memory": 3e8}}, {"cause": "out_of_memory"}, {"cause": "task", "pause": True}]
)
TASKS = st.sampled_from("0123789")
TASK_CHANGES = st.fixed_dictionaries(
    {"id": TASKS},
    optional={
        "runtime": st.sampled_from([None, 2.0]),
        "parents": st.lists(st.sampled_from("0017"), max_size=2),
        "resources": RESOURCES,
        "paused": st.booleans(),
        "holds": HOLDS,
        "noop": RARELY,
    },
)
CONTROLS = st.fixed_dictionaries(
    {},
    optional={
        "priority": st.sampled_from([0, 1, 5]),
        "deadline": st.sampled_from([None, 60.0]),
        "max_running": st.sampled_from([None, 1, 2]),
        "preemptible": st.booleans(),
        "lease": st.sampled_from([None, 5.0, 150.0]),
    },
)
TIMING = {"wait": st.sampled_from([0, 0, 0.5, 7, 100]), "undone": RARELY}


@st.composite
def workflows(draw):
    tasks, is_real, is_limited = [], draw(st.booleans()), draw(st.booleans())
    for index in range(draw(st.sampled_from([1, 2, 4, 7, 22]))):
        earlier = st.lists(st.sampled_from(tasks), max_size=2) if 0 < index < 7 else st.just([])
        runtime = draw(st.sampled_from([None, 0.0, 1.0, 3.3, 50.0]))
        parents = [task.id for task in draw(earlier)]
        task = TaskSpec(str(index), runtime, f"type{index % 2}", parents, draw(LABELS))
        if index < 7 and is_real:
            task = replace(
                task,
                resources=draw(RESOURCES),
                input_bytes=dict.fromkeys(parents[:1], 40.0),
                runtimes=draw(st.sampled_from([None, None, {"big": 2.0}])),
                tolerates=draw(st.sampled_from([(), ("spot",)])),
            )
        if index < 7 and is_limited:
            noop = TaskSpec(task.id, runtime, None, parents, noop=True)
            task = noop if draw(st.sampled_from([0, 0, 1])) else replace(task, holds=draw(HOLDS))
        tasks.append(task)
    on_failure = draw(st.sampled_from(["continue", "cancel"]))
    priority, group = draw(st.sampled_from([0, 0, 1])), draw(st.sampled_from([None, "g"]))
    urgency = {"preemptible": draw(st.booleans()), "deadline": draw(st.sampled_from([None, 70.0]))}
    return build_workflow(tasks, on_failure, priority, group, **urgency)


class RandomCommands(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.pool, self.reader = Pool("random"), Pool("random")
        self.archive, self.handed_out, self.patches = {}, [], pytest.MonkeyPatch()

    def transact(self, commands, wait=0, undone=False):
        before = encode(self.pool)
        transaction = Transaction(self.pool, self.archive)
        try:
            if wait:
                transaction.set_clock(0.0, self.pool.now + wait)
            transaction.expire_silent()
            transaction.expire_leases()
            commands(transaction)
        except FlowtimeError:
            undone = True
        validate(self.pool)
        if undone:
            transaction.rollback()
            assert facts_of(self.pool) == facts_of(decode_checkpoint(before))
        for event in decode_events(encode_events(transaction.events)):
            apply(self.reader, event)
        for reopened in transaction.reopened:
            del self.archive[reopened.key]
        self.archive |= {ended.key: ended for ended in transaction.ended}

    @initialize(spec=workflows(), all_are_large=st.booleans())
    def create(self, spec, all_are_large):
        if all_are_large:  # so that they store their ranks, and are changed in place
            self.patches.setattr(ranks, "LARGE", 0)
            self.patches.setattr(ranks, "_STALE_SHARE", 2)
            self.patches.setattr(ranks, "_MOST_ANCESTORS", 1)
        self.transact(lambda t: t.configure({"clock": "manual", "max_attempts": 2}))
        self.transact(lambda t: t.put_machine("a", 1, labels={"gpu": "yes"}))
        self.transact(lambda t: t.submit("u", "first", spec, is_open=all_are_large))
        self.assign("slack", 256, None, None, 0, False)

    @rule(
        dispatch=st.sampled_from(["queue", "hold"]),
        order=st.sampled_from(["rank", "listed"]),
        retry_delay=st.sampled_from([None, 5]),
        max_losses=st.sampled_from([None, 1]),
        task_timeout=st.sampled_from([None, None, 40]),
        rebalance=st.booleans(),
        sizing=st.booleans(),
        machine_health=st.sampled_from([True, True, False]),
        cost_weight=st.sampled_from([0, 100]),
        share_memory=st.sampled_from([0, 300, 86400]),
        default_runtime=st.sampled_from([0.5, 60]),
        shares=st.sampled_from([{}, {"g": 3}]),
        limits=st.sampled_from([{}, {"seats": 3}, {"seats": 2, "lock": 0}]),
        heartbeat_timeout=st.sampled_from([None, None, 150]),
        **TIMING,
    )
    def configure(self, wait, undone, **changes):
        self.transact(lambda t: t.configure(changes), wait, undone)

    @rule(
        id=MACHINES,
        speed=st.sampled_from([None, 0.5, 3]),
        slots=st.sampled_from([None, 1, 3]),
        labels=st.none() | LABELS,
        state=st.sampled_from([None, "up", "up", "draining", "down"]),
        **TIMING,
    )
    def put_machine(self, wait, undone, **fields):
        self.transact(lambda t: t.put_machine(**fields), wait, undone)

    @rule(
        id=MACHINES,
        fields=st.fixed_dictionaries(
            {},
            optional={
                "capacity": st.sampled_from([None, *(read_amounts("", c) for c in CAPACITIES)]),
                "occupied": st.sampled_from([(), (("cpu", 1000),)]),
                "bandwidth": st.sampled_from([None, 10.0]),
                "kind": st.sampled_from([None, "big"]),
                "price": st.sampled_from([None, 36.0]),
                "taints": st.sampled_from([(), (), ("spot",)]),
            },
        ),
        **TIMING,
    )
    def describe_machine(self, id, fields, wait, undone):
        self.transact(lambda t: t.put_machine(id, 2, **fields), wait, undone)

    @rule(
        command=st.tuples(st.sampled_from(["heartbeat", "delete_machine"]), MACHINES)
        | st.tuples(st.sampled_from(["cancel", "retry"]), WORKFLOWS),
        **TIMING,
    )
    def command_by_id(self, command, wait, undone):
        self.transact(lambda t: getattr(t, command[0])(command[1]), wait, undone)

    @rule(id=WORKFLOWS, spec=workflows(), is_open=st.booleans(), paused=RARELY, **TIMING)
    def submit(self, id, spec, is_open, paused, wait, undone):
        key, options = (
            f"k{self.pool.totals.submitted}",
            {"paused": ["0"] * paused, "is_open": is_open},
        )
        self.transact(lambda t: t.submit(id, key, spec, **options), wait, undone)

    @precondition(lambda self: self.pool.workflows)
    @rule(data=st.data(), tasks=st.lists(TASK_CHANGES, max_size=3), close=RARELY, **TIMING)
    def add_tasks(self, data, tasks, close, wait, undone):
        id = data.draw(st.sampled_from(sorted(self.pool.workflows)))
        self.transact(lambda t: t.add_tasks(id, tasks, close=close), wait, undone)

    @precondition(lambda self: self.pool.assignments)
    @rule(data=st.data(), resources=RESOURCES, count=st.integers(1, 3), **TIMING)
    def preempt(self, data, resources, count, wait, undone):
        one = self.pool.assignments[data.draw(st.sampled_from(sorted(self.pool.assignments)))]
        spec = independent(count, 100, resources=resources).with_options(priority=9)
        key = f"k{self.pool.totals.submitted}"
        self.transact(lambda t: t.adjust(one.workflow, {"preemptible": True}))
        self.transact(lambda t: t.submit(key, key, spec))
        self.assign("slack", 256, data.draw(st.sampled_from([None, key])), None, wait, undone)

    @rule(id=WORKFLOWS, changes=CONTROLS, **TIMING)
    def adjust(self, id, changes, wait, undone):
        self.transact(lambda t: t.adjust(id, changes), wait, undone)

    @precondition(lambda self: self.pool.assignments)
    @rule(data=st.data(), resources=st.none() | RESOURCES, failure=st.none() | FAILURES, **TIMING)
    def change_request_and_fail(self, data, resources, failure, wait, undone):
        one = self.pool.assignments[data.draw(st.sampled_from(sorted(self.pool.assignments)))]
        if resources is not None:
            changes = [{"id": one.task, "resources": resources}]
            self.transact(lambda t: t.add_tasks(one.workflow, changes), wait, undone)
        if failure is not None:
            self.transact(lambda t: t.receive([Report("failed", one.id, **failure)]), wait, undone)

    @rule(id=WORKFLOWS, cores=st.sampled_from([0.3, 1.0]), policy=st.sampled_from(list(POLICIES)))
    def teach_a_size(self, id, cores, policy):
        spec = independent(9, type="type0", resources={"cpu": "2500m", "memory": "1Gi"})
        used, key = {"cpu": cores, "memory": 2.0**27}, f"k{self.pool.totals.submitted}"
        reports = [Report("finished", workflow=id, task=f"t{n}", used=used) for n in range(3)]
        capacity = read_amounts("", CAPACITIES[0])
        self.transact(lambda t: t.configure({"sizing": True, "dispatch": "hold"}))
        self.transact(lambda t: t.put_machine("c", 2, slots=8, capacity=capacity, state="up"))
        self.transact(lambda t: t.submit(id, key, spec))
        self.transact(lambda t: t.receive(reports))
        self.assign(policy, 256, None, None, 0, False)

    @precondition(lambda self: self.pool.workflows)
    @rule(data=st.data(), type=REPORT_TYPES, task=TASKS, machine=st.none() | MACHINES, **TIMING)
    def report_by_name(self, data, type, task, machine, wait, undone):
        id = data.draw(st.sampled_from(sorted(self.pool.workflows)))
        failure = data.draw(FAILURES) if type == "failed" else {}
        report = Report(type, None, None, 25.0, id, task, machine, **failure)
        self.transact(lambda t: t.receive([report]), wait, undone)

    @rule(
        policy=st.sampled_from(["actor", "actor", "slack", *RULES]),
        limit=st.sampled_from([1, 3, 256]),
        workflow=st.none() | WORKFLOWS,
        candidates=st.none() | st.lists(MACHINES),
        **TIMING,
    )
    def assign(self, policy, limit, workflow, candidates, wait, undone):
        def commands(transaction):
            request = Request(limit, workflow, None, candidates, explain=True)
            fresh = Transaction(decode_checkpoint(encode(self.pool)), self.archive)
            useful, _ = POLICIES[policy].prospects(self.pool)
            was_ready = self.pool.task_counts["ready"]
            placements = transaction.assign(POLICIES[policy], request)
            if placements and was_ready and not transaction.revoked:
                assert useful & self.pool.fleet.named([placements[0].assignment.machine])
            assert placements == fresh.assign(POLICIES[policy], request)
            assert transaction.waiting() == fresh.waiting()
            for placement in placements:
                assignment = placement.assignment
                machine = self.pool.machines[assignment.machine]
                requires = self.pool.workflows[assignment.workflow].task(assignment.index).requires
                assert machine.state == "up" and set(requires) <= machine.spec.labels.items()
                assert workflow in (None, assignment.workflow)
                assert candidates is None or assignment.machine in candidates
                if self.pool.settings.dispatch == "hold":
                    assert assignment in machine.occupants
                if machine.spec.capacity is not None:
                    for name, _ in assignment.resources:
                        held = sum(dict(a.resources).get(name, 0) for a in machine.occupants)
                        others = dict(machine.spec.occupied).get(name, 0)
                        assert held + others <= dict(machine.spec.capacity)[name]
                self.check_limits(assignment)
                self.handed_out.append(assignment.id)
            assert workflow or transaction.waiting()[1] == self.pool.task_counts["ready"]

        self.transact(commands, wait, undone)

    def check_limits(self, new):
        """Count from the open assignments themselves, with those that are being stopped."""
        others, workflow = self.pool.assignments.values(), self.pool.workflows[new.workflow]
        for name, _ in workflow.task(new.index).holds:
            held = sum(dict(one.holds).get(name, 0) for one in others)
            assert 0 < held <= self.pool.settings.limits.get(name, 1)
        own = sum(one.id.startswith(f"{workflow.key}-") for one in others)
        assert own <= (workflow.controls.max_running or own)

    @rule(
        id=WORKFLOWS,
        poll=st.builds(Wait, st.sampled_from([0.0, 1.0, 2.0]), st.booleans()),
        is_waiting=st.booleans(),
        **TIMING,
    )
    def set_waiting(self, id, poll, is_waiting, wait, undone):
        self.transact(lambda t: t.set_waiting(id, poll, is_waiting), wait, undone)

    @precondition(lambda self: self.pool.workflows)
    @rule(data=st.data(), policy=st.sampled_from(["actor", "slack"]), **TIMING)
    def assign_for_a_live_workflow(self, data, policy, wait, undone):
        id = data.draw(st.sampled_from(sorted(self.pool.workflows)))
        self.assign(policy, 256, id, None, wait, undone)

    @precondition(lambda self: self.handed_out)
    @rule(data=st.data(), **TIMING)
    def report(self, data, wait, undone):
        ids = st.sampled_from(sorted(self.pool.assignments) * 3 + self.handed_out)
        reports = st.builds(Report, REPORT_TYPES, ids, st.none() | st.floats(-10, 500))
        drawn = data.draw(st.lists(reports, min_size=1, max_size=6))
        self.transact(lambda t: t.receive(drawn), wait, undone)

    @invariant()
    def the_log_and_a_checkpoint_give_the_same_pool(self):
        validate(self.pool)
        for copy in (self.reader, decode_checkpoint(encode(self.pool))):
            validate(copy)
            assert facts_of(copy) == facts_of(self.pool)
            assert waiting.next_change(copy) == waiting.next_change(self.pool)

    @precondition(lambda self: any(one.is_open for one in self.pool.workflows.values()))
    @rule(data=st.data(), resources=RESOURCES, holds=HOLDS, **TIMING)
    def grow(self, data, resources, holds, wait, undone):
        id = data.draw(st.sampled_from([id for id, w in self.pool.workflows.items() if w.is_open]))
        known, tasks = list(self.pool.workflows[id].places), []
        for _ in range(data.draw(st.integers(1, 3))):
            parents = data.draw(st.lists(st.sampled_from(known), max_size=2, unique=True))
            runtime = data.draw(st.sampled_from([None, 1.0, 70.0]))
            known.append(f"new{len(known)}")
            tasks.append({"id": known[-1], "parents": parents, "runtime": runtime})
            tasks[-1] |= {"resources": resources, "holds": holds}
        self.transact(lambda t: t.add_tasks(id, tasks), wait, undone)
        self.assign("actor", 1, None, None, 0, False)

    def teardown(self):
        """Whatever happened, no task is stranded: one good machine finishes everything."""

        def finish_a_round(transaction):
            transaction.set_clock(0.0, self.pool.now + 100)
            for id, live in list(self.pool.workflows.items()):
                go = [{"id": live.spec.ids[task], "paused": False} for task in live.paused]
                transaction.add_tasks(id, go, close=True)
            transaction.receive([Report("finished", id) for id in sorted(self.pool.assignments)])
            transaction.assign(RULES["slack"], Request())

        self.transact(lambda t: t.configure({"heartbeat_timeout": None, "task_timeout": None}))
        self.transact(lambda t: t.configure({"limits": {"seats": 2}}))
        spare = {"kind": "big"}
        if self.pool.fleet.with_capacity:
            spare["capacity"] = read_amounts("", {"cpu": 1000, "memory": 1e15, "fpga": 64})
        self.transact(lambda t: t.put_machine("spare", 1e3, 64, {"gpu": "yes"}, **spare))
        for _ in range(200):
            if self.pool.has_open_work:
                self.transact(finish_a_round)
        self.patches.undo()
        assert not self.pool.has_open_work


TestRandomCommands = RandomCommands.TestCase
TestRandomCommands.settings = settings(max_examples=60, stateful_step_count=40)


@pytest.mark.parametrize(
    "damage",
    [
        lambda pool: pool.workflows["w"].states.__setitem__(0, "ready"),
        lambda pool: pool.machines["m"].waiting.pop(),
        lambda pool: pool.assignments.popitem(),
        lambda pool: pool.machines["m"].held_parts.update(cpu=1),
    ],
)
def test_validate_notices_damage(damage):
    driver = Driver({"m": 1}, dispatch="queue")
    driver.submit(independent(3))
    driver.assign()
    damage(driver.pool)
    with pytest.raises(InvariantError):
        validate(driver.pool)
