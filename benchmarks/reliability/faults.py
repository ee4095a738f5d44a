"""Kill the service and Redis under load, lose replies, and check that nothing is lost or doubled.

Four orchestrators share one pool through two API processes. Replies are dropped on both hops, from
Redis to the API and from the API to the client. Workflows are sent whole, grown, limited, leased,
or observed and retried, and calls for assignments wait.
Run as `python -m benchmarks.reliability.faults`.

With `--failovers`, Redis is a primary, its replicas and three Sentinels, all of which are killed.
Sentinel gives the API Redis's own address, so only the replies to the clients are dropped then.
"""

import argparse
import contextlib
import itertools
import random
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

from benchmarks.reliability.lossy_proxy import LossyProxy
from flowtime_client import Assignment, Client, Event, Pool
from tests.replicated import ReplicatedRedis
from tests.servers import ApiServer, RedisServer, wait_for

ORCHESTRATORS = 4
CALLS_BETWEEN_KILLS = 60
POOL = "faults"

T = TypeVar("T")


@dataclass
class Ledger:
    """What the service acknowledged."""

    workflows: list[str] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    reports: list[tuple[Event, str]] = field(default_factory=list)
    observed: dict[tuple[str, str], str] = field(default_factory=dict)  # by name: how each ended
    limited: set[str] = field(default_factory=set)  # workflows whose max_running was raised to 2
    calls: int = 0


@dataclass
class Outcome:
    kills: Counter[str] = field(default_factory=Counter)
    dropped_replies: int = 0
    workflows: int = 0
    assignments: int = 0
    faults: list[str] = field(default_factory=list)
    # For each failover, the seconds from the kill to the first read and the first write.
    outages: list[tuple[float, float]] = field(default_factory=list)


def orchestrate(pool: Pool, ledger: Ledger, stop: threading.Event, draw: random.Random) -> None:
    """Workflows carry no id, so only the idempotency key keeps a retry from making a second."""
    held: list[Assignment] = []
    while True:
        if not stop.is_set() and len(held) < 3:
            tasks = [
                {"id": str(i), "runtime": draw.uniform(1, 50), "parents": _parents(i, draw)}
                for i in range(draw.randint(2, 8))
            ]
            send = draw.choice([_whole, _grown, _observed, _limited, _leased])
            ledger.workflows.append(send(pool, tasks, ledger))
        kinds = draw.choices(["finished", "failed", "lost", "declined"], [24, 3, 3, 1], k=len(held))
        reports = [Event(kind, one.id) for kind, one in zip(kinds, held, strict=True)]
        reply = pool.assign(reports, wait=0.02)
        ledger.reports += [(e, r.outcome) for e, r in zip(reports, reply.results, strict=True)]
        held = reply.assignments
        ledger.assignments += held
        ledger.calls += 1
        if stop.is_set() and not held:
            return


def _whole(pool: Pool, tasks: list[dict], ledger: Ledger) -> str:
    return pool.submit(tasks).id


def _grown(pool: Pool, tasks: list[dict], ledger: Ledger) -> str:
    id = pool.submit(open=True, type="grown").id
    for task in tasks:
        pool.add_tasks(id, [task], open=task is not tasks[-1])
    return id


def _limited(pool: Pool, tasks: list[dict], ledger: Ledger) -> str:
    """Its first task takes a lock, a noop joins its tasks, and its `max_running` is changed."""
    join = {"id": "join", "noop": True, "parents": [task["id"] for task in tasks]}
    locked = {**tasks[0], "holds": {"lock": 1}}
    id = pool.submit([locked, *tasks[1:], join], open=True, max_running=1).id
    pool.change_workflow(id, max_running=2)
    pool.add_tasks(id, open=False)
    ledger.limited.add(id)
    ledger.observed[id, "join"] = "finished"
    return id


def _leased(pool: Pool, tasks: list[dict], ledger: Ledger) -> str:
    """It has a lease, and a call for it alone, which waits if others have taken its tasks."""
    id = pool.submit(tasks, lease=3600).id
    own = pool.assign(workflow=id, wait=0.02).assignments
    ledger.assignments += own
    for event in (Event("finished", one.id) for one in own):
        ledger.reports.append((event, pool.report([event]).results[0].outcome))
    return id


def _observed(pool: Pool, tasks: list[dict], ledger: Ledger) -> str:
    """Two tasks are reported by name. The rest are cancelled, retried, and then let go."""
    id = pool.submit([{**task, "paused": True} for task in tasks], open=True).id
    for kind, task in (("started", "0"), ("finished", "0"), ("skipped", "1")):
        event = Event(kind, workflow=id, task=task, machine="m1")
        ledger.reports.append((event, pool.report([event]).results[0].outcome))
        ledger.observed[id, task] = kind
    pool.cancel(id)
    pool.retry(id)
    pool.add_tasks(id, [{"id": task["id"], "paused": False} for task in tasks[2:]], open=False)
    return id


def _parents(task: int, draw: random.Random) -> list[str]:
    return [str(parent) for parent in range(task) if draw.random() < 0.4]


def faults_in(api: ApiServer, ledger: Ledger) -> list[str]:
    """Every difference between what was acknowledged and what this process serves."""
    faults = [f"{event} was {outcome}" for event, outcome in ledger.reports if outcome != "applied"]
    if len({one.id for one in ledger.assignments}) != len(ledger.assignments):
        faults.append("an assignment was handed out twice")
    with Client(api.url) as client:
        stored = {workflow.id: workflow.state for workflow in client.pool(POOL).workflows()}
        changed = {one.id for one in client.pool(POOL).workflows() if one.max_running == 2}
        faults += [f"{name} is still held" for name in client.pool(POOL).status().held]
    faults += [f"workflow {id} has the wrong max_running" for id in changed ^ ledger.limited]
    faults += [f"workflow {id} is lost" for id in set(ledger.workflows) - stored.keys()]
    faults += [
        f"workflow {id} was never acknowledged" for id in stored.keys() - {*ledger.workflows}
    ]
    faults += [f"workflow {id} is {state}" for id, state in stored.items() if state != "finished"]

    task_of = {one.id: (one.workflow, one.task) for one in ledger.assignments}
    attempts = Counter(task_of.values())
    reported = Counter((task_of.get(event.assignment), event.type) for event, _ in ledger.reports)
    for id in stored:
        for task in api.http.get(f"/v1/pools/{POOL}/workflows/{id}").json()["tasks"]:
            name = (id, task["id"])
            told = (attempts[name], reported[name, "failed"], reported[name, "finished"])
            if name in ledger.observed:
                told = (told[0] + 1, told[1], ledger.observed[name] == task["state"])
            if told != (task["attempts"], task["failures"], 1):
                faults.append(f"task {name}: acknowledged {told}, but stored {task}")
    return faults


@contextlib.contextmanager
def under_load(apis: list[ApiServer], seed: int, outcome: Outcome) -> Iterator[Callable[[], None]]:
    """Run the orchestrators, and give a function that waits until they are being served."""
    draw, ledger, stop = random.Random(seed), Ledger(), threading.Event()

    def wait_for_traffic() -> None:
        enough = ledger.calls + CALLS_BETWEEN_KILLS
        wait_for(lambda: ledger.calls >= enough or any(o.done() for o in running), "calls", 300)
        time.sleep(draw.uniform(0, 0.05))

    with contextlib.ExitStack() as stack:
        proxies = [stack.enter_context(LossyProxy(api.port, 0.03, seed)) for api in apis]
        urls = [f"http://127.0.0.1:{proxy.port}" for proxy in proxies]
        pools = [
            stack.enter_context(Client(urls[::-1] if i % 2 else urls, retry_for=300)).pool(POOL)
            for i in range(ORCHESTRATORS)
        ]
        # Every ready task is handed out at once, so an orchestrator with none in hand is done.
        pools[0].configure(max_attempts=1000, dispatch="queue", retry_delay=None, max_losses=None)
        # Health would give some failures back, and they could then not be counted against reports.
        pools[0].configure(machine_health=False)
        for speed in range(1, 7):
            pools[0].put_machine(f"m{speed}", speed=speed)

        with ThreadPoolExecutor(ORCHESTRATORS) as threads:
            running = [
                threads.submit(orchestrate, pool, ledger, stop, random.Random(draw.random()))
                for pool in pools
            ]
            try:
                yield wait_for_traffic
                wait_for_traffic()
            finally:
                stop.set()
        for orchestrator in running:
            orchestrator.result()

    for api in apis:
        outcome.faults += faults_in(api.wait_until_ready(), ledger)
        outcome.faults += ["an API logged an exception"] * ("Traceback" in api.output())
    outcome.dropped_replies += sum(proxy.dropped for proxy in proxies)
    outcome.workflows, outcome.assignments = len(ledger.workflows), len(ledger.assignments)


def in_random_order(victims: list[T], draw: random.Random) -> Iterator[T]:
    while True:
        yield from draw.sample(victims, len(victims))


def restart(victim: ApiServer | RedisServer, wait_for_traffic: Callable[[], None]) -> None:
    """The victim is ready and under load when it dies. The others may still be starting."""
    victim.wait_until_ready()
    wait_for_traffic()
    victim.kill()
    victim.start(wait=False)


def run_faults(kills: int, seed: int) -> Outcome:
    outcome = Outcome()
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(auto_aof_rewrite_min_size="1mb"))
        to_redis = stack.enter_context(LossyProxy(redis.port, 0.003, seed))
        url = f"redis://127.0.0.1:{to_redis.port}"
        apis = [stack.enter_context(ApiServer(url, checkpoint_every=25)) for _ in range(2)]
        victims = in_random_order([redis, *apis], random.Random(seed))
        with under_load(apis, seed, outcome) as wait_for_traffic:
            for victim in itertools.islice(victims, kills):
                restart(victim, wait_for_traffic)
                outcome.kills["Redis" if victim is redis else "API"] += 1
            wait_for_traffic()
            to_redis.loss = 0
        outcome.dropped_replies += to_redis.dropped
    return outcome


def run_failovers(failovers: int, kills: int, seed: int, replicas: int, confirming: int) -> Outcome:
    outcome, draw = Outcome(), random.Random(seed)
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(ReplicatedRedis(replicas)).start()
        settings = {"checkpoint_every": 25, "redis_replicas": confirming}
        apis = [stack.enter_context(ApiServer(redis.url, **settings)) for _ in range(2)]
        victims = in_random_order([*apis, *redis.sentinels, None], draw)
        with under_load(apis, seed, outcome) as wait_for_traffic:
            for done in range(1, failovers + 1):
                while outcome.kills.total() + 1 < kills * done / failovers:
                    victim = next(victims)
                    kind = "API" if victim in apis else "Sentinel" if victim else "replica"
                    if victim is None:
                        primary = redis.settled_primary()
                        victim = draw.choice([one for one in redis.servers if one is not primary])
                    restart(victim, wait_for_traffic)
                    outcome.kills[kind] += 1
                for api in apis:
                    api.wait_until_ready()
                primary = redis.settled_primary()
                wait_for_traffic()
                outcome.outages.append(fail_over(redis, primary, apis[0], lagging=done % 2 == 1))
                outcome.kills["primary"] += 1
                print(f"{done} failovers, {outcome.kills.total()} kills", file=sys.stderr)
    return outcome


def fail_over(
    redis: ReplicatedRedis, primary: RedisServer, api: ApiServer, lagging: bool
) -> tuple[float, float]:
    """Kill the primary, and start it again once it is replaced. It still takes itself for one.

    On loopback a replica is never behind, so with `lagging` the replicas are first cut off for a
    moment. Whatever is acknowledged in that moment is lost.
    """
    replicas = [server for server in redis.servers if server is not primary]
    if lagging:
        for replica in replicas:
            replica.process.send_signal(signal.SIGSTOP)
        primary.client.client_kill_filter(_type="replica")
        time.sleep(0.3)
    primary.kill()
    killed_at = time.monotonic()
    for replica in replicas:
        replica.process.send_signal(signal.SIGCONT)

    def seconds_until_served(method: str) -> float:
        wait_for(lambda: api.http.request(method, "/v1/pools/default").is_success, method, 300)
        return time.monotonic() - killed_at

    reading = seconds_until_served("GET")
    primary.start(wait=False)
    return reading, seconds_until_served("PUT")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=102, help="in all")
    parser.add_argument("--failovers", type=int, default=0, help="kills of the primary")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--confirming", type=int, default=1, help="FLOWTIME_REDIS_REPLICAS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.failovers:
        outcome = run_failovers(**vars(options))
    else:
        outcome = run_faults(options.kills, options.seed)
    print(f"killed with SIGKILL: {dict(outcome.kills)}")
    print(f"replies dropped: {outcome.dropped_replies:,}")
    print(f"acknowledged: {outcome.workflows:,} workflows, {outcome.assignments:,} assignments")
    for what, times in zip(("reads", "writes"), zip(*outcome.outages, strict=True), strict=False):
        print(f"seconds without {what}: median {median(times):.1f}, longest {max(times):.1f}")
    print(f"lost, doubled or unfinished: {len(outcome.faults)}", *outcome.faults[:20], sep="\n")
    sys.exit(bool(outcome.faults))


if __name__ == "__main__":
    main()
