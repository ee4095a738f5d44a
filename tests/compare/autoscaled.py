"""A cluster with an autoscaler and a scheduler of its own, which a pool only observes.

It shares no code with the simulator. Like kube-scheduler, it takes pods first come, first served,
and gives each the emptiest node. A node takes time to start, and is removed after a while idle.
"""

import random
from heapq import heappop, heappush
from itertools import count

CORES, PRICE, MOST_NODES = 8, 3.6, 6
POD_START, NODE_START, IDLE_FOR, SCAN = 1.0, 60.0, 120.0, 10.0


def stages(draw):
    """A task, a fan of pairs, and a join."""

    def task(id, *parents):
        needs = {"cpu": draw.choice([1, 2, 4])}
        return {"id": id, "parents": parents, "resources": needs, "took": draw.uniform(30, 300)}

    fan = range(draw.randint(2, 6))
    pairs = [each for n in fan for each in (task(f"a{n}", "first"), task(f"b{n}", f"a{n}"))]
    return [task("first"), *pairs, task("last", *(f"b{n}" for n in fan))]


class AutoscaledCluster:
    def __init__(self, watched, pool, seed, workflows, least_nodes=0, mean_gap=400):
        self.watched, self.pool, self.least_nodes = watched, pool, least_nodes
        self.agenda, self.order, self.now = [], count(), 0.0
        self.free, self.used_at, self.starting, self.names = {}, {}, 0, count()
        self.pending, self.waiting, self.done, self.to_come = [], [], set(), workflows
        draw, at = random.Random(seed), 0.0
        for number in range(workflows):
            self.after(at, self.arrive, f"w{number}", stages(draw))
            at += draw.expovariate(1 / mean_gap)
        self.after(0, self.scan)

    def run(self):
        while self.agenda:
            self.now, _, happen, arguments = heappop(self.agenda)
            happen(*arguments)
            self.place()

    def after(self, seconds, happen, *arguments):
        heappush(self.agenda, (self.now + seconds, next(self.order), happen, arguments))

    def arrive(self, id, tasks):
        told = [{key: task[key] for key in ("id", "parents", "resources")} for task in tasks]
        self.watched.submit(id, told, self.now)
        self.waiting += [(id, task) for task in tasks]
        self.to_come -= 1

    def place(self):
        for id, task in list(self.waiting):
            if all((id, parent) in self.done for parent in task["parents"]):
                self.waiting.remove((id, task))
                self.pending.append((id, task))
        for id, task in list(self.pending):
            node = max(self.free, key=self.free.get, default=None)
            if node and self.free[node] >= task["resources"]["cpu"]:
                self.free[node] -= task["resources"]["cpu"]
                self.pending.remove((id, task))
                self.after(POD_START, self.start, id, task, node)

    def start(self, id, task, node):
        self.watched.tell("started", id, task["id"], self.now, machine=node)
        self.after(task["took"], self.finish, id, task, node)

    def finish(self, id, task, node):
        self.watched.tell("finished", id, task["id"], self.now)
        self.free[node] += task["resources"]["cpu"]
        self.used_at[node] = self.now
        self.done.add((id, task["id"]))

    def scan(self):
        for node in [node for node, free in self.free.items() if free == CORES]:
            if self.now - self.used_at[node] >= IDLE_FOR and len(self.free) > self.least_nodes:
                del self.free[node]
                self.pool.put_machine(node, taints=["ToBeDeletedByClusterAutoscaler"], at=self.now)
                self.after(SCAN / 2, self.remove, node)
        asked = sum(task["resources"]["cpu"] for _, task in self.pending)
        while asked > self.starting * CORES and len(self.free) + self.starting < MOST_NODES:
            self.starting += 1
            self.after(NODE_START, self.join, f"node-{next(self.names)}")
        if self.to_come or self.waiting or self.pending or len(self.free) > self.least_nodes:
            self.after(SCAN, self.scan)

    def join(self, node):
        self.pool.put_machine(node, speed=1, capacity={"cpu": CORES}, price=PRICE, at=self.now)
        self.free[node], self.used_at[node] = CORES, self.now
        self.starting -= 1

    def remove(self, node):
        self.pool.delete_machine(node, at=self.now)
