"""Decides who may call the API or read the worker's metrics, and where they may listen."""

import ipaddress
import logging
from collections.abc import Mapping
from typing import NamedTuple

from flowtime_core.errors import FlowtimeError, quoted
from flowtime_service.rest.origins import Origins
from flowtime_service.settings import ServerSettings
from flowtime_service.tokens import ANYONE, Token, Tokens

log = logging.getLogger(__name__)

TOKEN = "flowtime.token"  # The key of the caller's `Token` in a request's scope.

# These hold nothing of any pool. Probes and the page's sign-in form must work without a token.
_OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OPEN_FOLDER = "/static/"


class UnauthorizedError(FlowtimeError):
    code = "unauthorized"


class ForbiddenError(FlowtimeError):
    code = "forbidden"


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

    def __init__(self, settings: ServerSettings, tokens: Tokens) -> None:
        self._tokens = tokens if settings.has_tokens else None
        self._origins = Origins(settings.allowed_origins, settings.host)

    def identify(self, method: str, headers: Mapping[bytes, bytes]) -> Token | Denial:
        """Return the caller's token, or why it is refused. The headers' names are in lower case."""
        if self._tokens:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            token = self._tokens.with_secret(given.strip())
            return token if token and scheme.lower() == b"bearer" else _UNAUTHORIZED
        if not self._origins.knows_host(host := headers.get(b"host", b"")):
            cause = f"the service does not know that {quoted(host.decode('latin-1'))} is its name"
            return _foreign(f"{cause}. If it is, add its URL")
        is_write = method not in ("GET", "HEAD")
        if is_write and b"origin" in headers and not self._origins.admits(headers):
            origin = quoted(headers[b"origin"].decode("latin-1"))
            return _foreign(f"a page of {origin} may not write here. If it is yours, add it")
        return ANYONE


def _foreign(advice: str) -> Denial:
    detail = f"{advice} to FLOWTIME_ALLOWED_ORIGINS, or set FLOWTIME_TOKEN"
    return Denial(403, "origin_not_allowed", detail)


def check_exposure(address: str, settings: ServerSettings) -> None:
    """Refuse to listen beyond loopback with no token, unless the operator has asked for that."""
    if settings.has_tokens or ipaddress.ip_address(address).is_loopback:
        return
    risk = f"{settings.host} is not a loopback address and no token is set, so anyone may call it"
    if not settings.no_token:
        raise FlowtimeError(
            f"{risk}. Set FLOWTIME_TOKEN, or give --no-token if something else keeps strangers out"
        )
    log.warning(risk)
