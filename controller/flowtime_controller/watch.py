"""A copy of some of the cluster's objects, which a thread keeps up to date.

The Kubernetes client's `SharedInformer` keeps such a copy too. Unlike it, this lists in pages,
pauses longer after each failed watch, and raises at the start if a right is missing. It decodes
only the fields that Flowtime reads, ignores changes to the others, and merges an object's changes
until the controller takes them.
"""

import logging
import threading
from typing import Generic, TypeVar

from flowtime_controller.cluster import Cluster, ClusterError
from flowtime_controller.objects import Object

T = TypeVar("T", bound=Object)

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0


class Watch(Generic[T]):
    """Objects are keyed by uid, so that one made again under the same name counts as new."""

    def __init__(self, cluster: Cluster, path: str, kind: type[T], wake: threading.Event) -> None:
        self._cluster, self._path, self._kind, self._wake = cluster, path, kind, wake
        self._lock = threading.Lock()
        self._objects: dict[str, T] = {}
        self._changed: dict[str, tuple[T, bool]] = {}
        self._version: str | None = None
        self._is_stopped = threading.Event()

    def start(self, *, optional: bool = False) -> None:
        """List, then follow. An `optional` kind may be missing or forbidden, now or for good."""
        try:
            self._list()
        except ClusterError as error:
            if not optional:
                raise
            log.info("going on without it: %s", error)
        threading.Thread(target=self._follow, args=[optional], daemon=True).start()

    def stop(self) -> None:
        """Stop following. The thread ends when its open request does."""
        self._is_stopped.set()

    def all(self) -> list[T]:
        with self._lock:
            return list(self._objects.values())

    def get(self, uid: str) -> T | None:
        return self._objects.get(uid)

    def take(self) -> list[tuple[T, bool]]:
        """Return each object that changed since the last call, and whether it is gone."""
        with self._lock:
            changed, self._changed = self._changed, {}
        return list(changed.values())

    def _follow(self, optional: bool) -> None:
        pause = 0.0
        while not self._is_stopped.wait(pause):
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)  # unless something comes
            try:
                since = self._version or self._list()
                for type, item, version in self._cluster.changes(self._path, self._kind, since):
                    if self._is_stopped.is_set():
                        return
                    self._version, pause = version, 0.0
                    if item is not None:
                        with self._lock:
                            self._note(item, type == "DELETED")
                pause = min(pause, _FIRST_PAUSE)
            except ClusterError as error:
                if error.status not in (0, 429):  # as when the version has expired
                    self._version = None
                if not (self._is_stopped.is_set() or (optional and error.status in (403, 404))):
                    log.warning("%s", error)
            except Exception:  # such as a credential plugin's
                log.exception("watching %s", self._path)

    def _list(self) -> str:
        items, version = self._cluster.list_all(self._path, self._kind)
        with self._lock:
            for uid in self._objects.keys() - {item.uid for item in items}:
                self._note(self._objects[uid], True)
            for item in items:
                self._note(item, False)
        self._version = version
        return version

    def _note(self, item: T, is_gone: bool) -> None:
        if is_gone:
            self._objects.pop(item.uid, None)
        elif self._objects.get(item.uid) == item:
            return
        else:
            self._objects[item.uid] = item
        self._changed[item.uid] = (item, is_gone)
        self._wake.set()
