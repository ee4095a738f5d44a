"""Kill the service and Redis under load, lose replies, and check that nothing is lost or doubled.

Four orchestrators share one pool through two API processes. Replies are dropped on both hops, from
Redis to the API and from the API to the client. Run as `python -m benchmarks.faults`.
"""

import argparse
import contextlib
import itertools
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from benchmarks.lossy_proxy import LossyProxy
from flowtime_client import Assignment, Client, Event, Pool
from tests.servers import ApiServer, RedisServer, wait_for

ORCHESTRATORS = 4
CALLS_BETWEEN_KILLS = 60
POOL = "faults"


@dataclass
class Ledger:
    """What the service acknowledged."""

    workflows: list[str] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    reports: list[tuple[Event, str]] = field(default_factory=list)
    calls: int = 0


@dataclass
class Outcome:
    kills: Counter[str]
    dropped_replies: int
    workflows: int
    assignments: int
    faults: list[str]


def orchestrate(pool: Pool, ledger: Ledger, stop: threading.Event, draw: random.Random) -> None:
    """Workflows carry no id, so only the idempotency key keeps a retry from making a second."""
    held: list[Assignment] = []
    while True:
        if not stop.is_set() and len(held) < 3:
            tasks = [
                {"id": str(i), "runtime": draw.uniform(1, 50), "parents": _parents(i, draw)}
                for i in range(draw.randint(2, 8))
            ]
            ledger.workflows.append(pool.submit(tasks).id)
        kinds = draw.choices(["finished", "failed", "lost"], [8, 1, 1], k=len(held))
        reports = [Event(kind, one.id) for kind, one in zip(kinds, held, strict=True)]
        reply = pool.assign(reports)
        ledger.reports += [(e, r.outcome) for e, r in zip(reports, reply.results, strict=True)]
        held = reply.assignments
        ledger.assignments += held
        ledger.calls += 1
        if stop.is_set() and not held:
            return


def _parents(task: int, draw: random.Random) -> list[str]:
    return [str(parent) for parent in range(task) if draw.random() < 0.4]


def faults_in(api: ApiServer, ledger: Ledger) -> list[str]:
    """Every difference between what was acknowledged and what this process serves."""
    faults = [f"{event} was {outcome}" for event, outcome in ledger.reports if outcome != "applied"]
    if len({one.id for one in ledger.assignments}) != len(ledger.assignments):
        faults.append("an assignment was handed out twice")
    with Client(api.url) as client:
        stored = {workflow.id: workflow.state for workflow in client.pool(POOL).workflows()}
    faults += [f"workflow {id} is lost" for id in set(ledger.workflows) - stored.keys()]
    faults += [
        f"workflow {id} was never acknowledged" for id in stored.keys() - {*ledger.workflows}
    ]
    faults += [f"workflow {id} is {state}" for id, state in stored.items() if state != "finished"]

    task_of = {one.id: (one.workflow, one.task) for one in ledger.assignments}
    attempts = Counter(task_of.values())
    reported = Counter((task_of[event.assignment], event.type) for event, _ in ledger.reports)
    for id in stored:
        for task in api.http.get(f"/v1/pools/{POOL}/workflows/{id}").json()["tasks"]:
            name = (id, task["id"])
            told = (attempts[name], reported[name, "failed"], reported[name, "finished"])
            if told != (task["attempts"], task["failures"], 1):
                faults.append(f"task {name}: acknowledged {told}, but stored {task}")
    return faults


def kill_at_random(
    servers: list[ApiServer | RedisServer],
    kills: int,
    ledger: Ledger,
    orchestrators: list[Future[None]],
    draw: random.Random,
) -> Counter[str]:
    """Each victim is ready and under load when it dies. The others may still be starting."""

    def wait_for_traffic() -> None:
        enough = ledger.calls + CALLS_BETWEEN_KILLS
        wait_for(lambda: ledger.calls >= enough or any(o.done() for o in orchestrators), "calls")

    killed: Counter[str] = Counter()
    rounds = (draw.sample(servers, len(servers)) for _ in itertools.count())
    for victim in itertools.islice(itertools.chain.from_iterable(rounds), kills):
        victim.wait_until_ready()
        wait_for_traffic()
        time.sleep(draw.uniform(0, 0.05))
        victim.kill()
        killed["Redis" if isinstance(victim, RedisServer) else "API"] += 1
        victim.start(wait=False)
    wait_for_traffic()
    return killed


def run_faults(kills: int, seed: int) -> Outcome:
    draw, ledger, stop = random.Random(seed), Ledger(), threading.Event()
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(auto_aof_rewrite_min_size="1mb"))
        to_redis = stack.enter_context(LossyProxy(redis.port, 0.003, seed))
        url = f"redis://127.0.0.1:{to_redis.port}"
        apis = [stack.enter_context(ApiServer(url, checkpoint_every=25)) for _ in range(2)]
        to_apis = [stack.enter_context(LossyProxy(api.port, 0.03, seed)) for api in apis]
        urls = [f"http://127.0.0.1:{proxy.port}" for proxy in to_apis]
        pools = [
            stack.enter_context(Client(urls[::-1] if i % 2 else urls, retry_for=180)).pool(POOL)
            for i in range(ORCHESTRATORS)
        ]
        pools[0].configure(max_attempts=1000)
        for speed in range(1, 7):
            pools[0].put_machine(f"m{speed}", speed=speed)

        with ThreadPoolExecutor(ORCHESTRATORS) as threads:
            running = [
                threads.submit(orchestrate, pool, ledger, stop, random.Random(draw.random()))
                for pool in pools
            ]
            try:
                killed = kill_at_random([redis, *apis], kills, ledger, running, draw)
            finally:
                stop.set()
        for orchestrator in running:
            orchestrator.result()

        to_redis.loss = 0
        faults = [fault for api in apis for fault in faults_in(api.wait_until_ready(), ledger)]
        faults += ["an API logged an exception" for api in apis if "Traceback" in api.output()]
        dropped = sum(proxy.dropped for proxy in (to_redis, *to_apis))
        return Outcome(killed, dropped, len(ledger.workflows), len(ledger.assignments), faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=102)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    outcome = run_faults(options.kills, options.seed)
    print(f"killed with SIGKILL: {dict(outcome.kills)}")
    print(f"replies dropped: {outcome.dropped_replies:,}")
    print(f"acknowledged: {outcome.workflows:,} workflows, {outcome.assignments:,} assignments")
    print(f"lost, doubled or unfinished: {len(outcome.faults)}", *outcome.faults[:20], sep="\n")
    sys.exit(bool(outcome.faults))


if __name__ == "__main__":
    main()
