"""Which pages may use a service that has no token, in Chromium."""

import contextlib
import http.server
import json
import re
import threading

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from flowtime_core.errors import InvalidInputError
from flowtime_service.rest.origins import Origins
from flowtime_service.settings import load_settings
from tests.operations.browsing import PATIENCE_MS
from tests.operations.tools import tool
from tests.servers import ApiServer, wait_for
from tests.service.calls import HttpPool, independent

# Every name leads to this machine, as a stranger's does once it has been rebound.
FLAGS = [
    "--host-resolver-rules=MAP * 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]
WORKFLOW = json.dumps({"tasks": independent(1)})
WRITE_EVERY_WAY = """async ([pool, workflow]) => {
  const posts = [["workflows", workflow], ["assignments", "{}"], ["models/shipped/activate", ""]];
  for (const [path, body] of posts) {
    await fetch(`${pool}/${path}`, { method: "POST", mode: "no-cors", body });
    await fetch(`${pool}/${path}`, { method: "POST", body, referrerPolicy: "no-referrer" })
      .catch(() => {});
  }
  await fetch(`${pool}?force=true`, { method: "DELETE" }).catch(() => {});
  document.body.innerHTML = `<form method="post" action="${pool}/assignments"></form>`;
}"""


@contextlib.contextmanager
def site(upstream=None, keeps_host=False):
    """An empty page, and the service under `/flowtime/` if it has an `upstream`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            reply = httpx.Response(200, html="<body></body>")
            if self.path.startswith("/flowtime/"):
                headers = {k: v for k, v in self.headers.items() if keeps_host or k != "Host"}
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = self.path.removeprefix("/flowtime")
                reply = upstream().http.request(self.command, path, headers=headers, content=body)
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(reply.content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def friend():
    with site() as port:
        yield f"http://localhost:{port}"


@pytest.fixture(scope="module")
def server(redis_server, friend):
    with ApiServer(
        redis_server.url, allowed_origins=f"{friend},https://ops.example.com"
    ) as started:
        yield started


@pytest.fixture(scope="module")
def page():
    path = tool("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path, args=FLAGS).new_page()
        page.set_default_timeout(PATIENCE_MS)
        yield page


@pytest.fixture
def pool(api_server, pool_name):
    pool = HttpPool(api_server, pool_name).configure(clock="manual", policy="heft")
    pool.machine("m", speed=1)
    pool.submit("w", independent(1))
    yield pool
    pool.send("DELETE", force=True)


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "stranger.test", "rebound.test"])
def test_a_page_of_another_origin_changes_nothing(page, api_server, pool, name):
    def refused_writes():
        lines = api_server.output().splitlines()
        return sum("origin_not_allowed" in line and '"GET"' not in line for line in lines)

    before, refusals = pool.get(), refused_writes()
    with site() as port:
        if name == "rebound.test":
            service = f"http://{name}:{api_server.port}"
            page.goto(f"{service}/healthz")
        else:
            service = api_server.url
            page.goto(f"http://{name}:{port}")
        page.evaluate(WRITE_EVERY_WAY, [service + pool.path, WORKFLOW])
        with page.expect_navigation():
            page.evaluate("document.forms[0].submit()")
    wait_for(lambda: refused_writes() - refusals >= 8, "the log to name each refusal")
    assert pool.get() == before
    assert refused_writes() - refusals == 8


def test_a_rebound_page_reads_nothing(page, api_server, pool):
    page.goto(f"http://rebound.test:{api_server.port}/healthz")
    read = "paths => Promise.all(paths.map(async path => (await fetch(path)).status))"
    paths = ["/v1/pools", f"{pool.path}/trace", f"{pool.path}/workflows/w", "/metrics"]
    assert page.evaluate(read, paths) == [403] * len(paths)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("api:8000", 200),
        ("[::1]:8000", 200),
        ("Ops.Internal", 200),
        ("ops.example.com:443", 200),
        ("example.com", 403),
        ("localhost.example.com", 403),
        ("127.0.0.1.example.com:8000", 403),
        ("[", 403),
    ],
)
def test_a_program_may_use_private_and_listed_names(server, host, status):
    assert server.http.get("/v1/pools", headers={"Host": host}).status_code == status
    assert server.http.get("/readyz", headers={"Host": host}).status_code == 200


def test_an_allowed_origin_writes_and_reads_the_reply(page, server, friend, pool):
    page.goto(friend)
    delete = "async url => (await fetch(url, { method: 'DELETE' })).json()"
    assert page.evaluate(delete, f"{server.url}{pool.path}/workflows/w") == {"revoked": []}
    assert pool.get("/workflows/w")["state"] == "cancelled"


@pytest.mark.parametrize(
    ("name", "proxy"),
    [
        ("127.0.0.1", None),
        ("scheduler", None),
        ("localhost", "rewrites the host"),
        ("ops.internal", "keeps the host"),
    ],
)
def test_the_own_page_submits_also_behind_a_proxy(page, api_server, pool, name, proxy):
    with site(lambda: api_server, keeps_host=proxy == "keeps the host") as port:
        place = f"{name}:{port}/flowtime" if proxy else f"{name}:{api_server.port}"
        page.goto(f"http://{place}/?pool={pool.name}")
        expect(page.locator("#live")).to_have_text(re.compile("^Live"))
        file = {"name": "new.json", "mimeType": "text/plain", "buffer": WORKFLOW.encode()}
        with page.expect_response(lambda reply: reply.request.method == "POST") as posted:
            page.set_input_files("#file", file)
        assert posted.value.status == 201
        page.goto("about:blank")


@pytest.mark.parametrize(
    ("origin", "others", "admitted"),
    [
        ("https://ops.example.com", {"sec-fetch-site": "same-origin"}, True),
        ("https://ops.example.com", {"x-forwarded-host": "ops.example.com, inner"}, True),
        ("https://wiki.example.com", {"sec-fetch-site": "same-site"}, False),
        ("http://[::1]:8000", {"host": "[::1]:8000"}, True),
        ("http://a.example.com", {"host": "a.example.com", "sec-fetch-site": "same-origin"}, False),
        ("http://127.0.0.1.example.com", {"host": "127.0.0.1.example.com"}, False),
        ("null", {}, False),
        ("http://[", {}, False),
    ],
)
def test_origins_that_need_tls_or_an_older_browser(origin, others, admitted):
    headers = {"origin": origin, "host": "127.0.0.1:8000"} | others
    raw = {name.encode(): value.encode() for name, value in headers.items()}
    assert Origins([], "127.0.0.1").admits(raw) == admitted


def test_allowed_origins_are_read_as_people_paste_them(monkeypatch):
    monkeypatch.setenv(
        "FLOWTIME_ALLOWED_ORIGINS", "https://Ops.example.com:443/flowtime/, http://a:81"
    )
    assert load_settings().allowed_origins == ("https://ops.example.com", "http://a:81")
    monkeypatch.setenv("FLOWTIME_ALLOWED_ORIGINS", "ops.example.com")
    with pytest.raises(InvalidInputError, match=r"FLOWTIME_ALLOWED_ORIGINS.*https://"):
        load_settings()
