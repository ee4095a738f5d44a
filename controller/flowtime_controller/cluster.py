"""Requests to the API server. The library signs and sends them, and msgspec reads the replies."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import urllib3
from kubernetes import client

from flowtime_controller.kubeconfig import read_settings
from flowtime_core.errors import FlowtimeError

T = TypeVar("T")

log = logging.getLogger(__name__)

CONNECTIONS = 16
_PAGE = 500
_TIMEOUT = (3, 10)  # to connect, and to read
_WATCH_SECONDS = 60  # short, as a dead connection is noticed only once it has outlasted this
# A throttled request is sent again after its `Retry-After`. Every write here is safe to repeat.
_RETRIES = urllib3.Retry(
    total=6,
    connect=1,
    read=1,
    status_forcelist=[429],
    allowed_methods=None,
    backoff_factor=0.2,
    raise_on_status=False,
)


class ClusterError(FlowtimeError):
    """A request to the API server failed. `status` is the HTTP status, or 0 with no reply."""

    code = "cluster"

    def __init__(self, detail: str, status: int = 0) -> None:
        super().__init__(detail)
        self.status = status


class Refusals:
    """Logs why something that the controller can do without has failed, once for each status."""

    def __init__(self, result: str, level: int = logging.WARNING) -> None:
        self._result, self._level = result, level
        self._kinds: set[object] = set()
        self._lock = threading.Lock()

    def note(self, error: Exception) -> None:
        kind = error.status if isinstance(error, ClusterError) else type(error)
        with self._lock:
            if kind not in self._kinds:
                log.log(self._level, "%s: %s", self._result, error)
            self._kinds.add(kind)


class _Position(msgspec.Struct, rename={"version": "resourceVersion", "rest": "continue"}):
    version: str = ""
    rest: str = ""


class _Page(msgspec.Struct):
    metadata: _Position
    items: list[msgspec.Raw]


class _Change(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Versioned(msgspec.Struct):
    metadata: _Position


class _Refusal(msgspec.Struct):
    code: int = 0
    message: str = ""


class Cluster:
    def __init__(self, kubeconfig: str | None) -> None:
        settings = read_settings(kubeconfig)
        settings.retries = _RETRIES
        settings.proxy = settings.proxy  # or the library reads the environment for each request
        settings.connection_pool_maxsize = 2 * CONNECTIONS
        self._api = client.ApiClient(settings)

    def get(self, path: str, kind: type[T]) -> T:
        return msgspec.json.decode(self.send("GET", path), type=kind)

    def patch(self, path: str, change: Mapping[str, Any]) -> None:
        self.send("PATCH", path, change, "application/strategic-merge-patch+json")

    def send(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> bytes:
        with self._reply(method, path, {}, body, content_type) as reply:
            return reply.data

    def list_all(self, path: str, kind: type[T]) -> tuple[list[T], str]:
        """List every object, and return the resource version to watch from."""
        items: list[T] = []
        query: dict[str, object] = {"limit": _PAGE}
        while True:
            with self._reply("GET", path, query) as reply:
                page = msgspec.json.decode(reply.data, type=_Page)
            items += filter(None, (_readable(path, item, kind) for item in page.items))
            if not page.metadata.rest:
                return items, page.metadata.version
            query["continue"] = page.metadata.rest

    def changes(self, path: str, kind: type[T], since: str) -> Iterator[tuple[str, T | None, str]]:
        """Each change's type, object and version, until the server ends the watch."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": _WATCH_SECONDS,
        }
        with self._reply("GET", path, query, timeout=(3, _WATCH_SECONDS + 10)) as reply:
            for line in reply:
                change = msgspec.json.decode(line, type=_Change)
                if change.type == "ERROR":
                    refusal = msgspec.json.decode(change.object, type=_Refusal)
                    raise ClusterError(f"watching {path}: {refusal.message}", refusal.code)
                version = msgspec.json.decode(change.object, type=_Versioned).metadata.version
                item = None if change.type == "BOOKMARK" else _readable(path, change.object, kind)
                yield change.type, item, version

    @contextmanager
    def _reply(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: object = None,
        content_type: str = "application/json",
        timeout: tuple[int, int] = _TIMEOUT,
    ) -> Iterator[urllib3.HTTPResponse]:
        request = self._api.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            with self._api.call_api(*request, _request_timeout=timeout).response as reply:
                if reply.status >= 400:
                    raise ClusterError(f"{method} {path}: {_cause(reply)}", reply.status)
                yield reply
        except (urllib3.exceptions.HTTPError, client.ApiException, msgspec.DecodeError) as error:
            raise ClusterError(f"{method} {path}: no usable answer: {error}") from error


def _readable(path: str, item: msgspec.Raw, kind: type[T]) -> T | None:
    """Decode an object, or log and skip it. The API server does not validate Argo's objects."""
    try:
        return msgspec.json.decode(item, type=kind)
    except msgspec.ValidationError as error:
        log.warning("an object of %s is left out: %s", path, error)
        return None


def _cause(reply: urllib3.HTTPResponse) -> str:
    try:
        return msgspec.json.decode(reply.data, type=_Refusal).message
    except msgspec.DecodeError:
        return f"{reply.status} {reply.reason}"
