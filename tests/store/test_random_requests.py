"""Random requests, several at a time, to two processes. Memory must equal Redis after each step."""

import asyncio
import uuid

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.store.in_process import Api

MACHINE = st.sampled_from(["/machines/a", "/machines/b", "/machines/c"])
WORKFLOW = st.sampled_from("vwxyz")
LABELS = st.sampled_from([{}, {}, {"gpu": "yes"}])


@st.composite
def workflows(draw):
    tasks = [
        {
            "id": str(task),
            "runtime": draw(st.sampled_from([None, 0, 3, 40.5])),
            "type": draw(st.sampled_from([None, "fit"])),
            "parents": [str(parent) for parent in range(task) if draw(st.booleans())],
            "requires": draw(LABELS),
        }
        for task in range(draw(st.integers(1, 4)))
    ]
    on_failure = draw(st.sampled_from(["continue", "cancel"]))
    return {"id": draw(st.none() | WORKFLOW), "tasks": tasks, "on_failure": on_failure}


def some(**fields):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in fields.items()})


SETTINGS = some(
    policy=["slack", "est"],
    dispatch=["queue", "hold"],
    order=["rank", "listed"],
    max_attempts=[1, 3],
    heartbeat_timeout=[None, 60],
    retention=[0, 1000],
)
MACHINES = some(
    speed=[1, 4], slots=[1, 2], state=["up", "draining", "down"], labels=[{"gpu": "yes"}]
)
CHANGES = st.one_of(
    st.tuples(st.just("POST"), st.just("/workflows"), workflows()),
    st.tuples(st.just("PUT"), st.just(""), SETTINGS),
    st.tuples(st.just("PUT"), MACHINE, MACHINES),
    st.tuples(st.just("POST"), MACHINE.map("{}/heartbeat".format), st.none()),
    st.tuples(st.just("DELETE"), MACHINE | WORKFLOW.map("/workflows/{}".format), st.none()),
)
KINDS = st.sampled_from(["finished", "finished", "started", "failed", "lost"])


class TwoProcesses(RuleBasedStateMachine):
    def __init__(self, run, redis_url):
        super().__init__()
        name = uuid.uuid4().hex
        self.run, self.now, self.known = run, 0, ["unknown"]
        self.apis = [Api(redis_url, name, checkpoint_every=every) for every in (2, 7)]
        run(self.apis[0].ok("PUT", "", {"clock": "manual"}))
        for machine in "ab":
            run(self.apis[0].ok("PUT", f"/machines/{machine}", {"speed": 2}))

    def teardown(self):
        for api in self.apis:
            self.run(api.store.close())

    def send_together(self, data, requests):
        self.now += data.draw(st.sampled_from([0, 1, 25]))
        targets = [self.apis[data.draw(st.integers(0, 1))] for _ in requests]

        async def send_all():
            pairs = zip(targets, requests, strict=True)
            return await asyncio.gather(
                *(api.send(*request, at=self.now) for api, request in pairs)
            )

        for response in self.run(send_all()):
            assert response.status_code < 500, response.text
            self.known += [a["id"] for a in response.json().get("assignments", []) if a["id"]]

    @rule(data=st.data(), workflow=workflows(), changes=st.lists(CHANGES, max_size=3))
    def change(self, data, workflow, changes):
        asked = ("POST", "/assignments", {})
        self.send_together(data, [("POST", "/workflows", workflow), asked, *changes])

    @rule(data=st.data(), bodies=st.lists(some(limit=[1], dry_run=[True]), min_size=1, max_size=3))
    def report_and_assign(self, data, bodies):
        recent = st.integers(1, min(6, len(self.known))).map(lambda back: self.known[-back])
        reports = st.lists(st.fixed_dictionaries({"type": KINDS, "assignment": recent}), max_size=4)
        requests = [("POST", "/assignments", b | {"events": data.draw(reports)}) for b in bodies]
        self.send_together(data, requests)

    @invariant()
    def memory_equals_redis(self):
        for api in self.apis:
            self.run(api.check_against_redis())


def test_a_pool_read_back_from_redis_equals_the_one_in_memory(run, own_redis):
    run_state_machine_as_test(
        lambda: TwoProcesses(run, own_redis.url),
        settings=settings(max_examples=12, stateful_step_count=25),
    )
