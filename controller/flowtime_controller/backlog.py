"""Estimates which held pods would wait longer than a new node takes to start."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from flowtime_controller.needs import Choice, room_for
from flowtime_controller.nodes import Nodes
from flowtime_controller.objects import Node, Pod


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

    def take(self, asked: Counter[str], seconds: float) -> None:
        if seconds > self.horizon:
            self.room -= asked
        for name in asked.keys() & self.area.keys():
            self.area[name] -= asked[name] * min(seconds, self.horizon)


def long_waiters(
    nodes: Nodes,
    placed: Iterable[tuple[Pod, float]],
    held: Iterable[tuple[Pod, float]],
    horizon: float,
) -> Iterator[Pod]:
    """Yield the held pods that would not start within `horizon` seconds.

    Placed pods come with their expected ends, and held ones with their runtimes. Either is
    infinite if it is unknown. A task that is overdue is taken to stay.
    """
    now = time.time()
    outlooks = {node.metadata.name: _Outlook(node, horizon, room) for node, room in nodes.rooms()}
    for pod, ends_at in placed:
        if (resident := nodes.residents.find(pod)) and (outlook := outlooks.get(resident.node)):
            outlook.take(resident.asked, ends_at - now if ends_at > now else math.inf)
    # A node that is full for a kind of pod stays so, and is not looked at again for that kind.
    usable: dict[object, deque[_Outlook]] = {}
    for pod, runtime in held:
        choice, asked = Choice.of(pod), room_for(pod)
        if (kind := (choice, frozenset(asked.items()))) not in usable:
            usable[kind] = deque(each for each in outlooks.values() if choice.allows(each.node))
        left = usable[kind]
        while left and not left[0].can_start(asked):
            left.popleft()
        if left:
            left[0].take(asked, runtime)
        else:
            yield pod
