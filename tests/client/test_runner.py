"""The runner against the real service."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from flowtime_client import Adapter, Client, Event, Runner, TaskSpec, UnavailableError
from tests.servers import wait_for
from tests.shared_data import ROOT

CHAIN = [TaskSpec("a", 1), TaskSpec("b", 1, parents=["a"])]
NEVER = 3600  # an interval that no test waits out
PATIENCE = 60


class Recorder(Adapter):
    """Notes each call. With `ends`, each attempt ends at once, as the next of them says."""

    def __init__(self, *ends):
        self.calls, self.attempts, self.ends = [], [], list(ends)

    def start(self, attempt):
        self.calls.append(("start", attempt.assignment.task))
        self.attempts.append(attempt)
        attempt.report("started")
        if self.ends:
            attempt.report(self.ends.pop(0))

    def stop(self, attempt):
        self.calls.append(("stop", attempt.assignment.task, attempt.stop_reason))

    def ended(self, attempt, outcome):
        self.calls.append((attempt.end.type, attempt.assignment.task, outcome))


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(policy="slack", dispatch="hold", retry_delay=None)
        pool.put_machine("m", speed=1)
        yield pool
        pool.delete(force=True)


@contextmanager
def running(runner, adapter):
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(runner.run)
        finally:
            runner.close()
            for attempt in adapter.attempts:
                attempt.report("lost")


def started(pool, **options):
    """A runner whose first attempt Flowtime knows to be running."""
    pool.submit(CHAIN, id="w")
    adapter = Recorder()
    runner = Runner(pool, adapter, **options)
    runner.step()
    runner.step()
    assert pool.workflow("w").tasks[0].state == "running"
    return runner, adapter


def test_it_runs_its_own_workflow_and_retries_when_the_delay_ends(pool):
    pool.configure(retry_delay=0.3)
    pool.put_machine("m", slots=2)
    pool.submit(CHAIN, id="w")
    pool.submit(CHAIN, id="other")
    adapter = Recorder("failed", "finished", "finished")
    with running(Runner(pool, adapter, workflow="w", interval=NEVER), adapter) as run:
        run.result(PATIENCE)
    assert adapter.calls == [
        ("start", "a"),
        ("failed", "a", "applied"),
        ("start", "a"),
        ("finished", "a", "applied"),
        ("start", "b"),
        ("finished", "b", "applied"),
    ]
    assert [pool.workflow(id).state for id in ("w", "other")] == ["finished", "running"]


def test_a_cancelled_attempt_keeps_its_room_until_it_has_really_stopped(pool):
    runner, adapter = started(pool)
    pool.cancel("w")
    pool.submit([TaskSpec("next", 1)])
    runner.step()
    runner.step()
    assert adapter.calls[1:] == [("stop", "a", "workflow_cancelled")]
    adapter.attempts[0].report("lost")
    runner.step()
    assert adapter.calls[2:] == [("lost", "a", "stale"), ("start", "next")]


@pytest.mark.parametrize(
    ("end", "sent", "outcome"), [("failed", "lost", "stale"), ("finished", "finished", "applied")]
)
def test_a_preempted_attempt_is_stopped_and_its_room_goes_to_the_urgent_task(
    pool, end, sent, outcome
):
    pool.submit([TaskSpec("long", 36_000)], id="low", preemptible=True)
    low, high = Recorder(), Recorder()
    runners = [Runner(pool, low, workflow="low"), Runner(pool, high, workflow="high")]
    runners[0].step()
    pool.submit([TaskSpec("urgent", 60)], id="high", priority=1)
    for runner in (*runners, *runners):
        runner.step()
    assert (low.calls[1:], high.calls) == ([("stop", "long", "preempted")], [])
    low.attempts[0].report(end)
    for runner in runners:
        runner.step()
    assert (low.calls[2:], high.calls) == ([(sent, "long", outcome)], [("start", "urgent")])


def test_an_attempt_is_stopped_even_if_another_caller_heard_of_its_revocation(pool):
    runner, adapter = started(pool)
    pool.put_machine("other", speed=1)
    pool.delete_machine("m")
    assert pool.assign(limit=0).revoked
    runner.step()
    assert adapter.calls[1:] == [("stop", "a", "replaced"), ("start", "a")]
    adapter.attempts[0].report("finished")
    runner.step()
    assert adapter.calls[3:] == [("finished", "a", "stale")]


def test_closing_waits_for_the_work_to_stop_and_blames_nothing(pool):
    runner, adapter = started(pool, interval=0.02)
    with running(runner, adapter) as run:
        runner.close()
        wait_for(lambda: ("stop", "a", "closed") in adapter.calls, "the stop")
        with pytest.raises(TimeoutError):
            run.result(0.2)
        adapter.attempts[0].report("failed", cause="machine", detail="killed")
        adapter.attempts[0].report("finished")
        run.result(PATIENCE)
    assert adapter.calls[2:] == [("lost", "a", "applied")]
    task = pool.workflow("w").tasks[0]
    assert (task.state, task.attempts, task.failures) == ("ready", 1, 0)


def test_a_long_detail_is_cut_and_not_refused(pool):
    runner, adapter = started(pool)
    adapter.attempts[0].report("failed", cause="task", detail="é" * 5000)
    runner.step()
    failure = pool.workflow("w").tasks[0].last_failure
    assert (failure.cause, failure.detail) == ("task", "é" * 512)


def test_a_bad_measurement_is_left_out_and_not_refused(pool):
    runner, adapter = started(pool)
    adapter.attempts[0].report("finished", used={"cpu": float("nan"), "memory": 2**30})
    runner.step()
    task = pool.workflow("w").tasks[0]
    assert (task.state, task.used) == ("finished", {"memory": 2**30})


def test_an_adapters_exception_stops_the_other_attempts(pool):
    runner, adapter = started(pool)
    adapter.poll = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        runner.run()
    assert adapter.calls[1:] == [("stop", "a", "closed")]


def test_a_lost_reply_loses_no_report_and_no_assignment(pool, monkeypatch):
    runner, adapter = started(pool)
    adapter.attempts[0].report("finished")
    assign = pool.assign

    def lose_the_first_reply(*arguments, **options):
        reply = assign(*arguments, **options)
        if not lost:
            lost.append(reply)
            raise UnavailableError("no reply")
        return reply

    lost = []
    monkeypatch.setattr(pool, "assign", lose_the_first_reply)
    with pytest.raises(UnavailableError):
        runner.step()
    runner.step()
    assert adapter.calls[1:] == [("finished", "a", "applied"), ("start", "b")]
    assert adapter.attempts[1].id == lost[0].assignments[0].id


@pytest.mark.parametrize("way", ["step", "run"])
def test_it_asks_again_when_a_reply_is_full(pool, way):
    pool.put_machine("m", slots=600)
    pool.submit([TaskSpec(str(n), 1) for n in range(600)])
    adapter = Recorder()
    adapter.start = adapter.attempts.append  # no report, which would cause a call of its own
    runner = Runner(pool, adapter, interval=NEVER)
    if way == "step":
        runner.step()
    else:
        with running(runner, adapter):
            wait_for(lambda: len(adapter.attempts) == 600, "every task to start")
    assert len(adapter.attempts) == 600


def test_an_idle_runner_makes_no_calls_until_it_is_woken(pool):
    adapter, polls = Recorder(), []
    adapter.poll = lambda: bool(polls.append(None))
    runner = Runner(pool, adapter, interval=0.01)
    with running(runner, adapter):
        wait_for(lambda: len(polls) > 1, "the first call to be over")
        pool.submit(CHAIN)
        enough = len(polls) + 5
        wait_for(lambda: len(polls) > enough, "more polls")
        assert adapter.calls == []
        runner.call()
        wait_for(lambda: adapter.calls == [("start", "a")], "the task to start")


def test_a_new_runner_resumes_what_is_wanted_and_frees_what_was_revoked(pool):
    pool.put_machine("m", slots=2)
    for id in ("kept", "cancelled"):
        pool.submit([TaskSpec(id, 1)], id=id)
    pool.report([Event("started", one.id) for one in pool.assign().assignments])
    pool.cancel("cancelled")
    adapter = Recorder()
    runner = Runner(pool, adapter)
    runner.resume()
    runner.step()
    assert adapter.calls == [("start", "kept")]
    assert [one.task for one in pool.assignments()] == ["kept"]


def test_the_example_in_the_docs_runs(api_server):
    page = (ROOT / "docs" / "orchestrators.md").read_text()
    (code,) = [one for one in re.findall(r"```python\n(.*?)```", page, re.S) if "Runner(" in one]
    command = [sys.executable, "-c", code.replace("http://127.0.0.1:8000", api_server.url)]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE) == "finished\n"
