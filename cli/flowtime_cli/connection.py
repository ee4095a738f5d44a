"""The options that name a pool of a running service."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli.options import LOCAL_URL, Token, Url, with_groups

if TYPE_CHECKING:
    from flowtime_client import Pool

Connection = AbstractContextManager["Pool"]

_RETRY_SECONDS = 5.0


@contextmanager
def _connect(
    name: Annotated[str, typer.Option("--pool", help="The pool.")] = "default",
    url: Url = LOCAL_URL,
    token: Token = None,
) -> Iterator["Pool"]:
    from flowtime_client import Client

    with Client(url, token=token, retry_for=_RETRY_SECONDS) as client:
        yield client.pool(name)


with_connection = with_groups(connection=_connect)
