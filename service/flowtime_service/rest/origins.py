"""Decides which web pages may use a service that has no token.

A browser names the page in `Origin`, and no page can alter that or `Host`. Equal names are not
enough, though: the owner of a public name can point it at this address (DNS rebinding). So `Host`
must be a name that the operator has listed or that no stranger can own. That holds for programs
too, because a rebound page's reads carry no `Origin` and so look like theirs.
"""

import ipaddress
import socket
from collections.abc import Collection, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".home.arpa")


class Origins:
    def __init__(self, allowed: Collection[str], own_host: str) -> None:
        self._allowed = frozenset(allowed)
        self._own_names = {own_host.lower(), socket.gethostname().lower()}
        self._listed_names = {urlsplit(origin).hostname for origin in allowed}
        # Every request is checked, and nearly all of them name the same host.
        self.knows_host = lru_cache(maxsize=32)(self._knows_host)

    def _knows_host(self, host: bytes) -> bool:
        if not host or "*" in self._allowed:  # browsers always send a Host
            return True
        try:
            name = urlsplit(f"//{host.decode('latin-1')}").hostname
        except ValueError:
            return False
        return bool(name and (name in self._listed_names or self._is_private(name)))

    def admits(self, headers: Mapping[bytes, bytes]) -> bool:
        origin = headers[b"origin"].decode("latin-1").lower()
        if origin in self._allowed or "*" in self._allowed:
            return True
        try:
            url = urlsplit(origin)
        except ValueError:
            return False
        if not url.hostname or not (url.scheme == "https" or self._is_private(url.hostname)):
            return False
        # The browser's own verdict holds behind any proxy. It gives one on HTTPS and loopback only.
        if (site := headers.get(b"sec-fetch-site")) is not None:
            return site == b"same-origin"
        asked_for = (headers.get(name, b"") for name in (b"host", b"x-forwarded-host"))
        return url.netloc in (
            host.decode("latin-1").partition(",")[0].lower() for host in asked_for
        )

    def _is_private(self, name: str) -> bool:
        if "." not in name or name.endswith(_PRIVATE_SUFFIXES) or name in self._own_names:
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True
