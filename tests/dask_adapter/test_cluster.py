"""Task functions are nested in the tests, so that they reach the workers by value."""

import gc
import operator
import os
import signal
import threading
import time
from concurrent.futures import CancelledError, wait

import dask
import dask.array as da
import dask.bag as db
import distributed
import numpy as np
import pytest

from flowtime_client import Client, ConflictError, FlowtimeError, InvalidInputError
from flowtime_client.dask import DaskOrchestrator, measured_bandwidth
from tests.servers import wait_for

PATIENCE = 90


@pytest.fixture(autouse=True)
def nothing_stays_on_the_cluster(cluster):
    """With no garbage collection, so that a result that a reference cycle holds is found."""
    cluster.wait_for_workers(3)
    before = results_on(cluster)
    gc.disable()
    try:
        yield
        wait_for(lambda: results_on(cluster) <= before, "Dask to free every result", 30)
    finally:
        gc.enable()


def results_on(cluster):
    return set().union(*cluster.has_what().values())


def only_workflow(pool):
    (summary,) = pool.workflows()
    return pool.workflow(summary.id)


def held_until(gate):
    """A task that writes its process id beside `gate`, and ends once `gate` exists."""

    def hold(*inputs):
        (gate.parent / f"{os.getpid()}.pid").touch()
        while not gate.exists():
            time.sleep(0.01)
        return sum(inputs)

    return dask.delayed(hold)


def holder(gate):
    return int(wait_for(lambda: next(gate.parent.glob("*.pid"), None), "the task to start").stem)


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_results_equal_dasks_own(runner, pool, cluster, dispatch):
    pool.configure(dispatch=dispatch)
    matrix = da.from_array(np.arange(144.0).reshape(12, 12), chunks=6)
    collections = [
        (matrix @ matrix.T - matrix.mean(axis=0))[::2],
        db.from_sequence(range(20), npartitions=3).map(operator.neg).topk(4),
        dask.delayed(sorted)([dask.delayed(abs)(n) for n in (-3, 1, -2)]),
    ]
    expected = dask.compute(*collections, scheduler=cluster)
    np.testing.assert_equal(dask.compute(*collections, scheduler=runner.get), expected)
    futures = [runner.submit(collection) for collection in collections]
    np.testing.assert_equal([future.result(PATIENCE) for future in futures], list(expected))
    assert runner.submit({"a": [collections[2], 5]}).result(PATIENCE) == {"a": [[1, 2, 3], 5]}
    assert pool.status().counts.workflows["finished"] == 5


def test_a_plain_graph_runs_only_what_its_keys_need(runner):
    long = "y" * 300
    graph = {
        ("x", 0): 1,
        long + "1": (operator.add, ("x", 0), 10),
        long + "2": (sum, [("x", 0), long + "1"]),
        "alias": long + "2",
        "unwanted": (operator.truediv, 1, 0),
    }
    assert runner.get(graph, [["alias"], ("x", 0)]) == [[12], 1]
    assert runner.get(graph, []) == []


def test_data_already_on_the_cluster_is_used(runner, cluster):
    persisted = cluster.persist(da.arange(10, chunks=5))
    assert (persisted + 1).sum().compute(scheduler=runner.get) == 55
    future = cluster.submit(operator.add, 1, 2)
    assert runner.submit(dask.delayed(operator.neg)(future)).result(PATIENCE) == -3


def test_each_task_runs_on_the_worker_that_flowtime_picked(runner, pool):
    def speed_here(name):
        return name, distributed.get_worker().state.total_resources["speed"]

    tasks = [dask.delayed(speed_here)(f"t{n}", dask_key_name=f"t{n}") for n in range(22)]
    ran = dict(runner.submit(tasks, runtimes={t.key: 100 for t in tasks}).result(PATIENCE))
    speeds = {machine.id: machine.speed for machine in pool.machines()}
    picked = {task.id.split()[1]: speeds[task.machine] for task in only_workflow(pool).tasks}
    assert ran.items() <= picked.items()
    assert set(ran.values()) == {1, 2, 8}


def test_runtimes_are_given_by_name_or_learnt(runner, pool):
    def estimate(**options):
        runner.submit(dask.delayed(time.sleep)(0.05), **options).result(PATIENCE)
        newest = max(pool.workflows(), key=lambda workflow: workflow.submitted_at)
        (task,) = pool.workflow(newest.id).tasks
        return task.runtime

    assert estimate(runtimes={"sleep": 1234}) == 1234
    assert 0.05 <= estimate() < 59


def test_a_large_result_is_measured_and_its_reader_goes_to_it(cluster, pool):
    large = dask.delayed(bytes)(2_000_000, dask_key_name="large")
    small = dask.delayed(bytes)(1, dask_key_name="small")
    reader = dask.delayed(max)(large, small, dask_key_name="reader")
    runtimes = {"large": 1, "small": 50, "reader": 1}  # so `small` takes the fastest worker

    def placed(**options):
        with DaskOrchestrator(cluster, pool, **options) as runner:
            assert len(runner.submit(reader, runtimes=runtimes).result(PATIENCE)) == 2_000_000
        newest = max(pool.workflows(), key=lambda workflow: workflow.submitted_at)
        tasks = {task.type: task for task in pool.workflow(newest.id).tasks}
        assert tasks["large"].output_bytes == pytest.approx(2_000_000, abs=100)
        assert tasks["large"].machine != tasks["small"].machine
        return tasks["reader"].machine == tasks["large"].machine

    assert placed(bandwidth=lambda worker: 1000)
    assert not placed(bandwidth=None)


def test_by_default_the_pool_keeps_its_dispatch_and_its_actor(runner, pool):
    pool.configure(policy="actor")
    assert runner.submit(dask.delayed(abs)(-1)).result(PATIENCE) == 1
    workflow = only_workflow(pool)
    assert (pool.status().dispatch, workflow.priority) == ("hold", 0)
    assert pool.assignment(workflow.tasks[0].assignment).policy == "actor"


def test_moving_data_counts_by_default_and_no_link_is_faster_than_dask_assumes(runner, pool):
    assert [1e6 < each.bandwidth <= 6e7 for each in pool.machines()] == [True] * 3
    estimates = ({"metrics": {"bandwidth": {"total": total}}} for total in (3e7, 5e9))
    assert list(map(measured_bandwidth, estimates)) == [2**25, 6e7]


def test_sizes_are_guessed_from_earlier_results_and_a_wrong_guess_is_withdrawn(runner, pool):
    def guesses(size):
        first = dask.delayed(bytes)(size)
        second = dask.delayed(operator.add)(first, b"")
        assert runner.submit(dask.delayed(len)(second)).result(PATIENCE) == size
        newest = max(pool.workflows(), key=lambda workflow: workflow.submitted_at)
        tasks = pool.workflow(newest.id).tasks
        return {task.type: [round(n, -3) for n in task.input_bytes.values()] for task in tasks}

    assert guesses(2_000_000) == {"bytes": [], "add": [], "len": [2_000_000]}
    assert guesses(2_100_000) == {"bytes": [], "add": [2_000_000], "len": [2_000_000]}
    assert guesses(10) == {"bytes": [], "add": [], "len": []}


def test_a_fetch_that_was_expected_to_be_slow_is_not_taken_off_the_runtime(cluster, pool):
    with dask.annotate(workers=[0]):
        data = dask.delayed(bytes)(1_000_000)
    with dask.annotate(workers=[1]):  # of speed 2
        reader = dask.delayed(lambda _: time.sleep(0.2))(data, dask_key_name="nap")
    with DaskOrchestrator(cluster, pool, bandwidth=lambda worker: 1000) as runner:
        runner.submit(reader).result(PATIENCE)
    assert {each.type: each.runtime for each in pool.types()}["nap"] > 0.39


@pytest.mark.parametrize("way", ["compute", "submit", "submit a list", "around", "options"])
def test_annotations_reach_flowtime(runner, pool, way):
    def has_gpu():
        return "GPU" in distributed.get_worker().state.total_resources

    annotations = {"resources": {"GPU": 1}, "priority": 7}
    with dask.annotate(**({} if way in ("around", "options") else annotations)):
        task = dask.delayed(has_gpu)()
    after = dask.delayed(bool)(task)
    with dask.annotate(**(annotations if way == "around" else {})):
        if way == "submit a list":
            assert runner.submit([after, da.ones(2).sum()]).result(PATIENCE) == [True, 2]
        elif way == "submit":
            assert runner.submit(after).result(PATIENCE)
        else:
            assert after.compute(scheduler=runner.get, **(annotations if way == "options" else {}))
    workflow = only_workflow(pool)
    asking = {each.type for each in workflow.tasks if each.resources == {"GPU": 1}}
    assert asking == ({"has_gpu", "bool"} if way in ("around", "options") else {"has_gpu"})
    assert (workflow.priority, pool.status().dispatch) == (7, "hold")


def test_a_task_that_no_worker_has_the_resources_for_waits_and_is_told_of(runner, caplog):
    with dask.annotate(resources={"GPU": 2}):
        future = runner.submit(dask.delayed(abs)(-1))
    wait_for(lambda: "no machine has 2 of 'GPU'" in caplog.text, "the warning")
    assert future.cancel()


def test_a_failing_task_is_retried_and_then_raises_its_own_error(runner, pool, tmp_path):
    def fail_at_first(log, failures):
        with log.open("a") as file:
            file.write("x")
        if len(log.read_text()) <= failures:
            raise LookupError("not yet")
        return "done"

    task = dask.delayed(fail_at_first)
    assert runner.submit(task(tmp_path / "twice", 2)).result(PATIENCE) == "done"
    with pytest.raises(LookupError, match="not yet"):
        runner.submit(dask.delayed(len)(task(tmp_path / "always", 99))).result(PATIENCE)
    assert (tmp_path / "always").read_text() == "xxx"
    assert pool.status().counts.workflows["failed"] == 1
    assert pool.status().counts.failures == {"task": 5}
    [failed] = pool.workflows(state="failed")
    details = {
        task.last_failure and task.last_failure.detail for task in pool.workflow(failed.id).tasks
    }
    assert details == {"LookupError: not yet", None}


@pytest.mark.parametrize("retries", [0, 4])
def test_a_task_is_retried_as_often_as_it_is_annotated(runner, pool, tmp_path, retries):
    def fail(log):
        with log.open("a") as file:
            file.write("x")
        raise LookupError

    pool.configure(retry_delay=None)
    with dask.annotate(retries=retries):
        task = dask.delayed(fail)(tmp_path / "log")
    with pytest.raises(LookupError):
        runner.submit(task).result(PATIENCE)
    assert len((tmp_path / "log").read_text()) == retries + 1


def test_a_task_keeps_to_the_workers_that_it_is_annotated_with(runner, cluster):
    def ran_on(**annotations):
        with dask.annotate(**annotations):
            task = dask.delayed(lambda: distributed.get_worker().name)()
        return runner.submit(task).result(PATIENCE)

    workers = cluster.scheduler_info(n_workers=-1)["workers"]
    addresses = {info["name"]: address for address, info in workers.items()}
    assert ran_on(workers=[0]) == ran_on(workers=addresses[0]) == 0  # the slowest
    assert ran_on(workers=[addresses[0], 1, "absent"]) == 1
    assert ran_on(workers=["127.0.0.1"]) == ran_on(workers=[0], allow_other_workers=True) == 2
    with pytest.raises(InvalidInputError, match="no Dask worker is any of 'absent'"):
        ran_on(workers="absent")


def test_a_bad_graph_fails_alone(runner):
    with pytest.raises(InvalidInputError, match="cycle"):
        runner.get({"a": (abs, "b"), "b": (abs, "a")}, "a")
    with pytest.raises(InvalidInputError, match="'absent' is neither in the graph"):
        runner.get({"a": 1}, "absent")
    with pytest.raises(InvalidInputError, match="peer-to-peer"):
        da.ones((4, 4), chunks=(1, 4)).rechunk((4, 1), method="p2p").compute(scheduler=runner.get)
    with pytest.raises(TypeError, match="serialize"):
        runner.get({"a": (id, threading.Lock())}, "a")
    assert runner.get({"a": (abs, -1)}, "a") == 1


@pytest.mark.parametrize("where", ["caller", "service"])
def test_cancelling_on_one_side_cancels_on_the_other(runner, pool, tmp_path, where):
    gate = tmp_path / "gate"
    future = runner.submit(dask.delayed((tmp_path / "after").touch)(held_until(gate)(0o600)))
    holder(gate)
    if where == "caller":
        future.cancel()
    else:
        pool.cancel(only_workflow(pool).id)
    with pytest.raises(CancelledError):
        future.result(PATIENCE)
    assert wait([future], PATIENCE).done == {future}
    gate.touch()
    wait_for(lambda: not pool.status().counts.open_assignments, "the slot to be free")
    assert only_workflow(pool).state == "cancelled"
    assert not (tmp_path / "after").exists()


@pytest.mark.parametrize("mishap", ["deleted", "timed out"])
def test_live_workers_that_the_pool_gave_up_on_come_back(runner, pool, mishap):
    for machine in list(pool.machines()):
        if mishap == "deleted":
            pool.delete_machine(machine.id)
        else:
            pool.configure(heartbeat_timeout=60)
            pool.put_machine(machine.id, state="down")
    assert runner.submit(dask.delayed(abs)(-1)).result(PATIENCE) == 1


def test_a_pool_in_use_is_refused_or_taken_over_and_is_left_empty(cluster, pool):
    pool.put_machine("left-over", speed=100)
    pool.submit([{"id": "a"}], id="left-over")
    with pytest.raises(ConflictError, match="take_over"):
        DaskOrchestrator(cluster, pool)
    with DaskOrchestrator(cluster, pool, take_over=True) as runner:
        assert runner.get({"a": (abs, -1)}, "a") == 1
    assert pool.workflow("left-over").state == "cancelled"
    assert not list(pool.machines())
    with pytest.raises(FlowtimeError, match="closed"):
        runner.get({"a": 1}, "a")


@pytest.mark.parametrize("end", ["finished", "failed", "cancelled", "service", "closed", "refused"])
def test_results_are_freed_however_a_job_ends(runner, pool, cluster, tmp_path, end):
    before, gate = results_on(cluster), tmp_path / "gate"
    first = dask.delayed(abs)(cluster.submit(operator.neg, 1))
    last = dask.delayed(operator.truediv)(held_until(gate)(first), 0 if end == "failed" else first)
    if end == "refused":
        future = runner.submit([last, first], runtimes={"abs": -1})
    else:
        future = runner.submit([last, first])
        holder(gate)
        assert len(results_on(cluster) - before) == 2
    del first, last
    if end == "cancelled":
        future.cancel()
    elif end == "service":
        pool.cancel(only_workflow(pool).id)
    elif end == "closed":
        runner.close()
    gate.touch()
    assert wait([future], PATIENCE).done == {future}
    assert (end == "finished") == (not future.cancelled() and future.exception() is None)
    wait_for(lambda: results_on(cluster) <= before, "Dask to free every result", 30)


def test_callers_get_the_error_when_the_pool_goes_away(cluster, api_server, tmp_path):
    gate = tmp_path / "gate"
    pool = Client(api_server.url).pool("dask-goes-away")
    pool.configure(policy="slack")
    with DaskOrchestrator(cluster, pool) as runner:
        future = runner.submit(held_until(gate)())
        holder(gate)
        pool.delete(force=True)
        with pytest.raises(FlowtimeError, match="dask-goes-away"):
            future.result(PATIENCE)
    gate.touch()


def test_a_killed_worker_loses_neither_its_task_nor_the_results_it_held(runner, pool, tmp_path):
    gate = tmp_path / "gate"
    first = dask.delayed(operator.add)(20, 1)
    second = dask.delayed(operator.mul)(first, 2)
    graph = dask.delayed(operator.sub)(held_until(gate)(second), first)
    runtimes = dict.fromkeys(["add", "mul", "hold"], 100)  # a chain: all on the fastest worker
    future = runner.submit(graph, runtimes=runtimes)
    victim = holder(gate)
    (machine,) = {task.machine for task in only_workflow(pool).tasks} - {None}
    os.kill(victim, signal.SIGKILL)
    gate.touch()
    assert future.result(PATIENCE) == graph.compute(scheduler="sync") == 21
    assert only_workflow(pool).state == "finished"

    def replaced():
        machines = {each.id for each in pool.machines()}
        return len(machines) == 3 and machine not in machines

    wait_for(replaced, "the restarted worker to take the dead one's place")


def test_a_task_that_kills_its_workers_is_given_up(runner, pool):
    status = pool.status()
    assert (status.max_losses, status.rebalance, status.default_runtime) == (4, True, 0.5)
    pool.configure(max_losses=2)
    with pytest.raises(FlowtimeError, match="2 workers died while they ran '_exit"):
        runner.submit(dask.delayed(os._exit)(1)).result(PATIENCE)
    assert runner.get({"a": (abs, -1)}, "a") == 1
