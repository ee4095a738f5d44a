"""A service with a token for each role, and pools as each of those tokens sees them."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from tests.servers import ApiServer, wait_for
from tests.service.calls import HttpPool

MAIN_SECRET = "the main token's secret"
TOKENS = {
    "reader": {"role": "read"},
    "research": {"role": "submit", "pools": ["batch"], "group": "lab", "max_priority": 100},
    "sales": {"role": "submit"},
    "operator": {"role": "admin"},
    "batch-operator": {"role": "admin", "pools": ["batch"]},
    "outsider": {"role": "admin", "pools": ["other"]},
}


def secret_of(name):
    return f"a long secret for {name[::-1]}"


def as_toml(tokens):
    tables = ({"name": name, "secret": secret_of(name), **own} for name, own in tokens.items())
    fields = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items()) for table in tables)
    return "".join(f"[[token]]\n{lines}\n" for lines in fields) or "token = []"


class Teams:
    def __init__(self, server, file, http):
        self.server, self.file, self._http = server, file, http
        self.main = HttpPool(server, "batch")

    def request(self, token, method, path, headers=(), **options):
        headers = {"Authorization": f"Bearer {secret_of(token)}", **dict(headers)}
        return self._http.request(method, path, headers=headers, **options)

    def pool(self, token, name="batch"):
        http = SimpleNamespace(request=lambda *call, **more: self.request(token, *call, **more))
        return HttpPool(SimpleNamespace(http=http), name)

    def rewrite(self, text, logged="the tokens file was read"):
        before = self.server.output().count(logged)
        self.file.write_text(text)
        wait_for(lambda: self.server.output().count(logged) > before, logged)


@contextmanager
def serving_teams(folder):
    file = folder / "tokens.toml"
    file.write_text(as_toml(TOKENS))
    with (
        ApiServer(token=MAIN_SECRET, tokens_file=file) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http,
    ):
        yield Teams(server, file, http)
