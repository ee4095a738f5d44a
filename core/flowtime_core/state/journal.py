"""The undo journal, which lets a transaction roll back without copying the pool.

Every change to a pool is made through the journal, or registers its inverse with `on_undo`. `undo`
runs the inverses, latest first. `FINAL` makes the same changes and records nothing.

What runs for every task uses `add`, which takes an inverse and its arguments as one tuple. It is a
built-in, and so several times cheaper to call than the other methods.
"""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, MutableSequence
from operator import call, delitem, setitem
from typing import Any, TypeVar

from flowtime_core.errors import InvariantError

K = TypeVar("K")
V = TypeVar("V")


class Journal:
    __slots__ = ("_steps", "add")

    def __init__(self) -> None:
        self._steps: MutableSequence[tuple[Any, ...]] = []
        self.add = self._steps.append

    def on_undo(self, step: Callable[..., object], *arguments: object) -> None:
        self._steps.append((step, *arguments))

    def now_and_on_undo(self, step: Callable[..., object], *arguments: object) -> None:
        """Notify now, and again on rollback."""
        step(*arguments)
        self._steps.append((step, *arguments))

    def set(self, owner: object, name: str, value: object) -> None:
        self._steps.append((setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def put(self, mapping: dict[K, V], key: K, value: V) -> None:
        if key in mapping:
            self._steps.append((mapping.__setitem__, key, mapping[key]))
        else:
            self._steps.append((mapping.pop, key))
        mapping[key] = value

    def pop(self, mapping: dict[K, V], key: K) -> None:
        self._steps.append((mapping.__setitem__, key, mapping.pop(key)))

    def insert_sorted(self, items: list[V], item: V, key: Callable[[V], int]) -> None:
        at = bisect_left(items, key(item), key=key)
        items.insert(at, item)
        self._steps.append((items.pop, at))

    def remove_sorted(self, items: list[V], item: V, key: Callable[[V], int]) -> None:
        at = bisect_left(items, key(item), key=key)
        self._steps.append((items.insert, at, items.pop(at)))

    def undo(self) -> None:
        while self._steps:
            step, *arguments = self._steps.pop()
            step(*arguments)


class _Final(Journal):
    """A journal that makes the changes but cannot undo them."""

    __slots__ = ()

    def __init__(self) -> None:
        self._steps = deque(maxlen=0)
        self.add = self._steps.append

    # Simulations make millions of changes, and a built-in is much cheaper to call than a method.
    set = staticmethod(setattr)  # type: ignore[assignment]
    put = staticmethod(setitem)  # type: ignore[assignment]
    pop = staticmethod(delitem)  # type: ignore[assignment]
    now_and_on_undo: Any = staticmethod(call)

    def on_undo(self, step: Callable[..., object], *arguments: object) -> None:
        pass

    def insert_sorted(self, items: list[V], item: V, key: Callable[[V], int]) -> None:
        insort(items, item, key=key)

    def remove_sorted(self, items: list[V], item: V, key: Callable[[V], int]) -> None:
        del items[bisect_left(items, key(item), key=key)]

    def undo(self) -> None:
        raise InvariantError("these changes were final, and cannot be undone")


FINAL = _Final()
