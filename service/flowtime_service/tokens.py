"""The tokens that the service accepts: FLOWTIME_TOKEN, and those of the tokens file."""

import hashlib
import logging
import os
import re
import threading
import time
import tomllib
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec import Struct

from flowtime_core import limits
from flowtime_core.errors import FlowtimeError, InvalidInputError, quoted
from flowtime_formats.documents.text import decode, located, read_bytes, shown
from flowtime_service.settings import ServerSettings

log = logging.getLogger(__name__)

Role = Literal["read", "submit", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)  # Each role may do all that the earlier ones may.

MAIN_NAME = "FLOWTIME_TOKEN"
MIN_SECRET_LENGTH = 16

_FIELDS = ("name", "secret", "role", "pools", "group", "max_priority")
_LOOK_SECONDS = 0.25
# The TOML reader gives no positions, so these find a token's line, and a field's, in the text.
_TOKEN_START = re.compile(r"""^[ \t]*(\[\[[ \t]*["']?token\b|(token[ =\t]*\[ *)?\{)""", re.M)
_FIELD_START = r"""(^[ \t\[]*|[{,] *)["']?{}["']?[ \t]*[=.\]]"""


class Token(Struct, frozen=True):
    """A caller's name and rights. It has no secret, so it is safe to log."""

    name: str | None  # None stands for any caller of a service that has no tokens.
    role: Role
    pools: frozenset[str] | None = None  # None means every pool.
    group: str | None = None
    max_priority: int | None = None
    digest: bytes = b""  # Only a token of the file has one. It finds the token after a reload.

    def may_use(self, pool: str) -> bool:
        return self.pools is None or pool in self.pools


ANYONE = Token(None, "admin")


class Tokens:
    """Finds tokens by their secrets' digests, so that a look-up's time tells nothing of them."""

    def __init__(self, settings: ServerSettings) -> None:
        """Read the tokens file, if there is one, and go on watching it."""
        self._main: dict[bytes, Token] = {}
        if settings.token:
            secret = os.fsencode(settings.token.get_secret_value())
            self._main[_digest(secret)] = Token(MAIN_NAME, "admin")
        self._in_force = self._main
        if path := settings.tokens_file:
            content = _read(path)
            self._load(path, content)
            threading.Thread(target=self._watch, args=(path, content), daemon=True).start()

    def with_secret(self, secret: bytes) -> Token | None:
        return self._in_force.get(_digest(secret))

    def latest(self, token: Token) -> Token | None:
        """Return the token as the file has it now, or None if it was withdrawn."""
        return self._in_force.get(token.digest) if token.digest else token

    def _load(self, path: Path, content: bytes | str) -> None:
        with located(f"the tokens file {shown(path)}"):
            if isinstance(content, str):
                raise InvalidInputError(content)
            listed = parse_tokens(decode(content)[0], self._main)
        self._in_force = self._main | listed
        log.info("the tokens file was read", extra={"tokens": len(listed)})

    def _watch(self, path: Path, loaded: bytes | str) -> None:
        """Compare the content, since a file's time can stay the same when it is replaced."""
        seen = loaded
        while True:
            time.sleep(_LOOK_SECONDS)
            before, seen = seen, _read(path)
            # A file that is half written may be valid, so a change must be seen twice.
            if seen == before != loaded:
                loaded = seen
                try:
                    self._load(path, seen)
                except FlowtimeError as error:
                    log.error(f"{error.detail}; the last good tokens stay in force")


def _read(path: Path) -> bytes | str:
    """Return the file's content, or the reason why it cannot be read."""
    if os.path.exists(path) and not os.path.isfile(path):
        return "it must be a regular file"
    try:
        return read_bytes(path)
    except FlowtimeError as error:
        return error.detail


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


class _FieldError(Exception):
    """A field is at fault. The message never quotes a value, since that might be a secret."""

    def __init__(self, field: str, problem: str) -> None:
        self.field, self.problem = field, problem


def parse_tokens(text: str, others: dict[bytes, Token]) -> dict[bytes, Token]:
    """Return a file's tokens by digest. None may share a name or a secret with `others`."""
    if not text.strip():  # A failed copy leaves such a file, and must not lock everyone out.
        raise InvalidInputError("it is empty. To list no tokens, write `token = []`")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        at_end = f"at line {len(text.splitlines())}"
        cause = str(error).replace("at end of document", at_end)
        raise InvalidInputError(f"it is not valid TOML: {cause}") from None
    for key, tables in document.items():
        is_list = isinstance(tables, list) and all(isinstance(one, dict) for one in tables)
        if key != "token" or not is_list:
            line = _line_of(text, key, 0, len(text))
            raise InvalidInputError(f"line {line}: each token must start with [[token]]")
    tokens: dict[bytes, Token] = {}
    names = {MAIN_NAME}
    for index, table in enumerate(document.get("token", [])):
        try:
            token = _token_of(table)
            if token.name in names:
                raise _FieldError("name", "is that of another token")
            if twin := others.get(token.digest) or tokens.get(token.digest):
                raise _FieldError("secret", f"is also that of {quoted(twin.name)}")
        except _FieldError as fault:
            starts = [found.start() for found in _TOKEN_START.finditer(text)][index:] or [0]
            line = _line_of(text, fault.field, *[*starts, len(text)][:2])
            problem = f"{quoted(fault.field, MIN_SECRET_LENGTH)} {fault.problem}"
            raise InvalidInputError(f"line {line}: {problem}") from None
        names.add(table["name"])
        tokens[token.digest] = token
    return tokens


def _line_of(text: str, field: str, start: int, end: int) -> int:
    """Find the line that sets a field between `start` and `end`, or else the line of `start`."""
    pattern = re.compile(_FIELD_START.replace("{}", re.escape(field)), re.M)
    found = pattern.search(text, start, end)
    return text.count("\n", 0, found.start() if found else start) + 1


def _token_of(table: dict[str, Any]) -> Token:
    for field in table:
        if field not in _FIELDS:
            raise _FieldError(field, f"is not a field of a token: use {', '.join(_FIELDS)}")
    name, secret, role = _text(table, "name"), _text(table, "secret"), table.get("role")
    if len(secret) < MIN_SECRET_LENGTH:
        raise _FieldError("secret", f"must have at least {MIN_SECRET_LENGTH} characters")
    if secret in name:
        raise _FieldError("name", "must not hold the secret, since names are logged and shown")
    if role not in ROLES:
        raise _FieldError("role", "must be read, submit or admin")
    pools = table.get("pools", [])
    if not isinstance(pools, list) or not all(
        isinstance(pool, str) and re.fullmatch(limits.ID_PATTERN, pool) for pool in pools
    ):
        raise _FieldError("pools", 'must be a list of pools\' ids, such as ["batch"]')
    most = table.get("max_priority")
    if most is not None and type(most) is not int:
        raise _FieldError("max_priority", "must be a whole number")
    group = _text(table, "group") if "group" in table else name if role == "submit" else None
    own_pools = frozenset(pools) if "pools" in table else None
    return Token(name, role, own_pools, group, most, _digest(secret.encode()))


def _text(table: dict[str, Any], field: str) -> str:
    value = table.get(field)
    if not isinstance(value, str) or not value:
        raise _FieldError(field, "must be given, as text in quotes")
    if len(value) > limits.MAX_TEXT_LENGTH:
        raise _FieldError(field, f"must have at most {limits.MAX_TEXT_LENGTH} characters")
    if not value.isprintable() or value != value.strip():
        raise _FieldError(field, "must have no control characters, and no space at either end")
    return value
