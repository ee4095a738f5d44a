"""Lua scripts that check their rights before they write."""

import hashlib
import re
from collections.abc import Iterable

# Every command that Flowtime needs, with the fewest arguments that it takes. docs/storage.md gives
# them as an ACL, and the service names any that its user lacks when it starts.
# fmt: off
COMMANDS = {
    "DEL": 1, "EVAL": 2, "EVALSHA": 2, "EXPIRE": 2, "GET": 1, "HDEL": 2, "HGET": 2, "HMGET": 2,
    "HSET": 3, "LINDEX": 2, "LPOP": 1, "PERSIST": 1, "PING": 0, "RPUSH": 2, "SADD": 2, "SET": 2,
    "SMEMBERS": 1, "SREM": 2, "TIME": 0, "UNLINK": 1, "XADD": 4, "XRANGE": 3, "XTRIM": 3,
    "ZADD": 3, "ZRANGE": 3, "ZREM": 2,
}
# fmt: on
_ARGUMENTS = COMMANDS | {"WAIT": 2}


class Script:
    """Lua with Redis's `#!lua` flags. A script has no rollback, and a missing right would stop
    it half way. So one that writes begins by checking every command that it names."""

    def __init__(self, body: str, flags: str = "") -> None:
        lines = [f"#!lua flags={flags}" if flags else "#!lua"]
        if "no-writes" not in flags:
            lines += (
                f"if {_may_not_run(name)} then "
                f"return redis.error_reply('NOPERM its user may not run {name}') end"
                for name in sorted(set(re.findall(r"redis\.call\('(\w+)'", body)))
            )
        self.source = "\n".join([*lines, body])
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


def missing_rights(commands: Iterable[str]) -> Script:
    """A script that lists those of `commands` that its user may not run on its key."""
    checks = (f"if {_may_not_run(c)} then table.insert(missing, '{c}') end" for c in commands)
    return Script("\n".join(["local missing = {}", *checks, "return missing"]), "no-writes")


def _may_not_run(command: str) -> str:
    filler = "'0'" if command.startswith("EVAL") else "KEYS[1]"
    arguments = [f"'{command}'", *[filler] * _ARGUMENTS[command]]
    return f"not redis.acl_check_cmd({', '.join(arguments)})"
