from flowtime_core.commands.reports import Report
from tests.core.pools import Driver, independent, workflow


def test_the_first_final_report_wins_even_after_the_workflow_has_ended():
    driver = Driver({"m": 1})
    driver.submit(independent(1))
    [assignment] = driver.assign()
    types = ["started", "started", "finished", "finished", "failed", "started"]
    outcomes = [driver.report(type, assignment) for type in types]
    assert outcomes == ["applied", "duplicate", "applied", "duplicate", "stale", "stale"]
    strangers = ["", "key0", "key0-0-2", "key0-x-1", "key0-" + "9" * 5000]
    receipts = driver.do("receive", [Report("finished", id) for id in strangers])
    assert {receipt.outcome for receipt in receipts} == {"unknown"}


def test_a_report_from_a_machine_that_was_deleted_and_came_back_is_stale():
    driver = Driver({"m": 1})
    driver.submit(independent(1))
    [old] = driver.assign()
    driver.do("delete_machine", "m")
    assert driver.revoked == [(old.id, "machine_deleted")]
    driver.do("put_machine", "m", 1)
    [new] = driver.assign()
    assert (new.replaces, new.attempt) == (old.id, 2)
    assert driver.report("finished", old) == "stale"
    assert new.is_open


def test_losing_a_machine_charges_no_task():
    driver = Driver({"m": 1}, max_attempts=1, dispatch="queue", max_losses=None)
    submitted = driver.submit(independent(101))
    for _ in range(5):
        driver.report("started", driver.assign()[0])
        driver.do("put_machine", "m", state="down")
        assert len(driver.revoked) == 101
        driver.do("put_machine", "m", state="up")
    driver.do("receive", [Report("lost", assignment.id) for assignment in driver.assign()])
    driver.do("receive", [Report("finished", assignment.id) for assignment in driver.assign()])
    assert submitted.state == "finished"


def test_a_retry_prefers_another_machine_but_takes_the_only_one():
    driver = Driver({"fast": 10, "slow": 1}, max_attempts=5, retry_delay=None)
    driver.submit(independent(1))
    machines = []
    for attempt in range(5):
        if attempt == 3:
            driver.do("delete_machine", "slow")
        [assignment] = driver.assign()
        machines.append(assignment.machine)
        driver.report("failed", assignment)
    assert machines == ["fast", "slow", "fast", "fast", "fast"]
    assert driver.archive["key0"].state == "failed"


def test_a_task_that_fails_for_good_cancels_only_its_descendants():
    driver = Driver({"m": 1}, max_attempts=1)
    submitted = driver.submit(workflow(a=9, b=1, c=(1, "a", "b"), d=(1, "c"), e=(1, "b")))
    driver.report("failed", driver.assign()[0])
    driver.report("finished", driver.assign()[0])
    driver.report("finished", driver.assign()[0])
    assert submitted.states == ["failed", "finished", "cancelled", "cancelled", "finished"]
    assert (submitted.state, driver.pool.totals.mean_flowtime) == ("failed", None)


def test_on_failure_cancel_withdraws_the_rest_and_the_next_call_tells_of_it():
    driver = Driver({"m": 1}, max_attempts=1, dispatch="queue")
    submitted = driver.submit(workflow("cancel", a=9, b=1))
    a, b = driver.assign()
    driver.report("failed", a)
    assert submitted.states == ["failed", "cancelled"]
    for told in ([(b.id, "workflow_failed")], []):
        driver.assign()
        assert driver.revoked == told


def test_a_cancelled_task_that_runs_keeps_its_slot_until_it_is_reported():
    driver = Driver({"m": 1}, dispatch="hold")
    driver.submit(independent(2), "unwanted")
    [running] = driver.assign()
    driver.report("started", running)
    driver.do("cancel", "unwanted")
    assert driver.revoked == [(running.id, "workflow_cancelled")]
    driver.submit(independent(1), "next")
    assert driver.assign() == []
    assert driver.report("finished", running) == "stale"
    assert len(driver.assign()) == 1


def test_a_draining_machine_keeps_its_work_and_a_heartbeat_does_not_undo_it():
    driver = Driver({"m": 1})
    driver.submit(independent(2))
    [kept] = driver.assign(limit=1)
    driver.do("put_machine", "m", state="draining")
    assert driver.do("heartbeat", "m").state == "draining"
    assert driver.assign() == []
    assert driver.report("finished", kept) == "applied"


def test_silence_counts_only_while_the_service_is_awake():
    driver = Driver({"silent": 9, "beating": 1}, heartbeat_timeout=30)
    driver.submit(independent(1))
    [lost] = driver.assign()
    driver.do("expire_silent", awake_since=1000, at=1030)
    assert driver.pool.machines["silent"].state == "up"
    driver.do("heartbeat", "beating")
    driver.do("expire_silent", awake_since=1000, at=1031)
    assert [assignment.machine for assignment in driver.assign()] == ["beating"]
    assert driver.revoked == [(lost.id, "heartbeat_timeout")]


def test_turning_heartbeats_on_gives_machines_the_whole_timeout():
    driver = Driver({"m": 1})
    driver.do("configure", {"heartbeat_timeout": 30}, at=500)
    driver.do("expire_silent", at=530)
    assert driver.pool.machines["m"].state == "up"
