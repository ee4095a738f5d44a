"""HTTP for the client: retries, failover, paging, and the one place that sees httpx's errors."""

import json
import random
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec

from flowtime_client.errors import (
    InvalidInputError,
    ServiceError,
    UnavailableError,
    error_of,
    quoted,
)

T = TypeVar("T")

_RETRIED_STATUSES = frozenset({502, 503, 504})  # a proxy in front says 502 or 504 for our 503
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_CONNECT_TIMEOUT = 3.0


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, Any] = {}
    body: Mapping[str, Any] | bytes | None = None
    key: str | None = None
    # For a write that removes the record of its own key: a 404 on a retry means that it worked.
    forgets_key: bool = False
    wait: float = 0.0  # seconds for which the service may delay its reply, on top of the timeout


class Transport:
    def __init__(
        self, urls: Sequence[str], token: str | None, timeout: float, retry_for: float
    ) -> None:
        if not urls:
            raise InvalidInputError("give at least one URL")
        self._urls = [_base_url(url) for url in urls]
        self._current = 0
        self._retry_for, self._timeout = retry_for, timeout
        headers = {}
        if token:
            headers["Authorization"] = f"Bearer {_header_value('the token', token.strip())}"
        # A proxy that the environment names cannot reach this computer's own service.
        direct = dict.fromkeys(["all://127.0.0.1", "all://localhost"])
        self._http = httpx.Client(headers=headers, mounts=direct)

    def close(self) -> None:
        self._http.close()

    def call(self, request: Request, reply_type: type[T]) -> T:
        return _typed(request, self._decoded(request), reply_type)

    def pages(self, request: Request, page_type: type[T]) -> Iterator[T]:
        """Yield a list's pages, fetching each when it is needed."""
        while True:
            page = self.call(request, dict[str, Any])
            yield _typed(request, page, page_type)
            if not (cursor := page.get("next_cursor")):
                return
            request = request._replace(query={**request.query, "cursor": cursor})

    def items(self, request: Request, field: str, item_type: type[T]) -> Iterator[T]:
        for page in self.pages(request, dict[str, Any]):
            for item in _typed(request, page.get(field), list[Any]):
                yield _typed(request, item, item_type)

    def send(self, request: Request, retry_for: float | None = None) -> httpx.Response:
        """Try each URL in turn, with a growing pause between rounds, until one answers."""
        deadline = time.monotonic() + (self._retry_for if retry_for is None else retry_for)
        content, headers = _encoded(request)
        target, seconds = _target(request), self._timeout
        timeout = httpx.Timeout(
            seconds + max(request.wait, 0), connect=min(seconds, _CONNECT_TIMEOUT)
        )
        pause, attempts, at = _FIRST_PAUSE, 0, self._current
        while True:
            url = self._urls[at] + target
            try:
                reply = self._http.request(
                    request.method, url, content=content, headers=headers, timeout=timeout
                )
            except httpx.TransportError as error:
                cause, retry_after = str(error) or type(error).__name__, 0.0
            except httpx.DecodingError as error:
                raise ServiceError(f"the reply to {request.path} is garbled: {error}") from error
            except httpx.InvalidURL as error:
                raise InvalidInputError(f"the request cannot be sent: {error}") from error
            else:
                if reply.status_code not in _RETRIED_STATUSES:
                    self._current = at
                    return _checked(request, reply, retried=attempts > 0)
                cause, retry_after = error_of(reply).detail, _retry_after(reply)
            attempts, at = attempts + 1, (at + 1) % len(self._urls)
            if attempts % len(self._urls) == 0:
                if (left := deadline - time.monotonic()) <= 0:
                    raise self._unavailable(request, cause)
                time.sleep(min(left, max(retry_after, pause * random.uniform(0.5, 1))))
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _decoded(self, request: Request) -> Any:
        content = self.send(request).content
        try:
            return msgspec.json.decode(content)
        except (msgspec.DecodeError, UnicodeError):
            raise ServiceError(
                f"the reply to {request.path} is not JSON: {quoted(content)}"
            ) from None

    def _unavailable(self, request: Request, cause: str) -> UnavailableError:
        places = " or ".join(str(httpx.URL(url).copy_with(userinfo=b"")) for url in self._urls)
        error = UnavailableError(f"Flowtime is not available at {places}: {cause}")
        error.idempotency_key = request.key
        return error


def new_key() -> str:
    return uuid.uuid4().hex


def segment(text: str) -> str:
    """Escape an id as one segment of a path. Dots are escaped too, or `..` would leave it."""
    if not text:
        raise InvalidInputError("an id must not be empty", code="invalid_id")
    return quote(text, safe="", errors="replace").replace(".", "%2E")


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _base_url(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
        usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        usable = False
    if not usable or url.query or url.fragment:
        raise InvalidInputError(f"the URL {quoted(text)} must look like http://127.0.0.1:8000")
    return str(url).rstrip("/")


def _header_value(what: str, value: str) -> str:
    if not (value and value.isascii() and value.isprintable() and value == value.strip()):
        raise InvalidInputError(f"{what} must be printable ASCII, with no space at either end")
    return value


def _target(request: Request) -> str:
    # Given `params`, httpx would parse the whole URL a second time.
    query = urlencode(without_none(request.query), errors="replace")
    return f"{request.path}?{query}" if query else request.path


def _encoded(request: Request) -> tuple[bytes | None, dict[str, str]]:
    headers = {}
    if request.key is not None:
        headers["Idempotency-Key"] = _header_value("the idempotency key", request.key)
    if request.body is None:
        return None, headers
    if isinstance(request.body, bytes):
        return request.body, {**headers, "Content-Type": "application/octet-stream"}
    try:
        # Not msgspec's encoder: it writes NaN as null, which would turn a bad runtime into none.
        text = json.dumps(request.body, allow_nan=False, separators=(",", ":"), default=_to_builtin)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"the request cannot be written as JSON: {error}") from error
    return text.encode(), {**headers, "Content-Type": "application/json"}


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # numpy's numbers
        return value.tolist()
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value, enc_hook=_to_builtin)
    raise TypeError(f"{quoted(value)} is not text, a number, a list or a mapping")


def _checked(request: Request, reply: httpx.Response, retried: bool) -> httpx.Response:
    if reply.is_success or (retried and request.forgets_key and reply.status_code == 404):
        return reply
    raise error_of(reply)


def _retry_after(reply: httpx.Response) -> float:
    seconds = reply.headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 0.0


def _typed(request: Request, value: Any, reply_type: type[T]) -> T:
    try:
        return msgspec.convert(value, reply_type)
    except msgspec.ValidationError as error:
        raise ServiceError(f"the reply to {request.path} is not as expected: {error}") from None
