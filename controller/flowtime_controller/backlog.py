"""Estimates which held pods would wait longer than a new node takes to start."""

import hashlib
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from flowtime_controller.needs import USUAL_RESOURCES, Choice, requests_of, room_for
from flowtime_controller.nodes import Nodes
from flowtime_controller.objects import Container, Node, Pod, PodSpec, PodStatus, Resources
from flowtime_controller.run import Run, Task


class Waiter(NamedTuple):
    pod: Pod
    sized: Pod  # as it would be booked
    runtime: float  # infinite if it is unknown
    ready_in: float = 0.0


class Coming(NamedTuple):
    task: Task
    pod: Pod
    ready_in: float


@dataclass
class _Outlook:
    """What a node can still give before the horizon."""

    node: Node
    horizon: float
    room: Counter[str]  # what is free once the short tasks have ended
    area: dict[str, float] = field(init=False)  # amounts times seconds

    def __post_init__(self) -> None:
        self.area = {name: amount * self.horizon for name, amount in self.room.items()}

    def can_start(self, asked: Counter[str]) -> bool:
        return asked <= self.room and all(self.area[name] >= 0 for name in asked)

    def take(self, asked: Counter[str], seconds: float, start: float = 0.0) -> None:
        if start + seconds > self.horizon:
            self.room -= asked
        for name in asked.keys() & self.area.keys():
            self.area[name] -= asked[name] * min(seconds, self.horizon - start)


def long_waiters(
    nodes: Nodes,
    placed: Iterable[tuple[Pod, float]],
    held: Iterable[Waiter],
    horizon: float,
) -> Iterator[Waiter]:
    """Yield the held pods that would not start within `horizon` seconds.

    Placed pods come with their expected ends. A task that is overdue is taken to stay.
    """
    now = time.time()
    outlooks = {node.metadata.name: _Outlook(node, horizon, room) for node, room in nodes.rooms()}
    for pod, ends_at in placed:
        if (resident := nodes.residents.find(pod)) and (outlook := outlooks.get(resident.node)):
            outlook.take(resident.asked, ends_at - now if ends_at > now else math.inf)
    # A node that is full for a kind of pod stays so, and is not looked at again for that kind.
    usable: dict[object, deque[_Outlook]] = {}
    for waiter in held:
        choice, asked = Choice.of(waiter.sized), room_for(waiter.sized)
        if (kind := (choice, frozenset(asked.items()))) not in usable:
            usable[kind] = deque(each for each in outlooks.values() if choice.allows(each.node))
        left = usable[kind]
        while left and not left[0].can_start(asked):
            left.popleft()
        if left:
            left[0].take(asked, waiter.runtime, waiter.ready_in)
        else:
            yield waiter


def coming(run: Run, runtime_of: Callable[[Task], float], horizon: float) -> Iterator[Coming]:
    """Yield the tasks whose parents are expected to end within `horizon` seconds."""
    now = time.time()
    ends = {
        task.id: task.expected_end - now
        for task in run.live.values()
        if task.state != "waiting" and now < task.expected_end <= now + horizon
    }
    if not ends:
        return
    # A sibling with a GPU may select nodes that are far dearer than the coming task needs.
    pods = filter(None, (task.pod for task in run.live.values()))
    sibling = next((pod for pod in pods if requests_of(pod).keys() <= USUAL_RESOURCES), None)
    for task in run.tasks.values():
        if task.state != "waiting" or task.was_tried:
            continue
        left = (ends.get(id, math.inf) for id in task.parents if run.tasks[id].state != "done")
        if sibling and (ready_in := max(left, default=math.inf)) <= horizon:
            ends[task.id] = ready_in + runtime_of(task)
            if task.pod.is_gated if task.pod else task.requests:
                yield Coming(task, task.pod or _likely_pod(run, task, sibling), ready_in)


def _likely_pod(run: Run, task: Task, sibling: Pod) -> Pod:
    """Guess a pod that is yet to be made. Its nodes and QoS class are those of a sibling."""
    requests = {name: f"{amount}m" for name, amount in (task.requests or {}).items()}
    uid, like = hashlib.sha256(f"{run.id} {task.id}".encode()).hexdigest()[:32], sibling.spec
    spec = PodSpec(
        containers=(Container(resources=Resources(requests)),),
        node_selector=like.node_selector,
        affinity=like.affinity,
        tolerations=like.tolerations,
        priority=like.priority,
    )
    status = PodStatus(qos_class=sibling.status.qos_class)
    return Pod(replace(sibling.metadata, name=task.id, uid=uid), spec, status)
