"""Decides who may call the API or read the worker's metrics, and where they may listen."""

import hmac
import ipaddress
import logging
import os
from collections.abc import Mapping
from typing import NamedTuple

from flowtime_core.errors import FlowtimeError, quoted
from flowtime_service.rest.origins import Origins
from flowtime_service.settings import ServerSettings

log = logging.getLogger(__name__)

# These hold nothing of any pool. Probes and the page's sign-in form must work without a token.
_OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OPEN_FOLDER = "/static/"


class Denial(NamedTuple):
    status: int
    code: str
    detail: str
    headers: Mapping[str, str] = {}


_UNAUTHORIZED = Denial(
    401,
    "unauthorized",
    "send the service's token as 'Authorization: Bearer TOKEN'",
    {"WWW-Authenticate": "Bearer"},
)


def needs_token(path: str) -> bool:
    return path not in _OPEN_PATHS and not path.startswith(_OPEN_FOLDER)


class Access:
    """Checks a request's token. Without a token, it keeps other sites' pages out."""

    def __init__(self, settings: ServerSettings) -> None:
        self._token = os.fsencode(settings.token.get_secret_value()) if settings.token else None
        self._origins = Origins(settings.allowed_origins, settings.host)

    def denial(self, method: str, headers: Mapping[bytes, bytes]) -> Denial | None:
        """Say why a request is refused, if it is. The headers' names are in lower case."""
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            is_right = hmac.compare_digest(given.strip(), self._token)
            return None if is_right and scheme.lower() == b"bearer" else _UNAUTHORIZED
        if not self._origins.knows_host(host := headers.get(b"host", b"")):
            cause = f"the service does not know that {quoted(host.decode('latin-1'))} is its name"
            return _foreign(f"{cause}. If it is, add its URL")
        is_write = method not in ("GET", "HEAD")
        if is_write and b"origin" in headers and not self._origins.admits(headers):
            origin = quoted(headers[b"origin"].decode("latin-1"))
            return _foreign(f"a page of {origin} may not write here. If it is yours, add it")
        return None


def _foreign(advice: str) -> Denial:
    detail = f"{advice} to FLOWTIME_ALLOWED_ORIGINS, or set FLOWTIME_TOKEN"
    return Denial(403, "origin_not_allowed", detail)


def check_exposure(address: str, settings: ServerSettings) -> None:
    """Refuse to listen beyond loopback with no token, unless the operator has asked for that."""
    if settings.token or ipaddress.ip_address(address).is_loopback:
        return
    risk = f"{settings.host} is not a loopback address and no token is set, so anyone may call it"
    if not settings.no_token:
        raise FlowtimeError(
            f"{risk}. Set FLOWTIME_TOKEN, or give --no-token if something else keeps strangers out"
        )
    log.warning(risk)
