"""Against a scripted API server, for what a real one does only when it is old or crowded."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from flowtime_cli.main import app
from flowtime_controller.cluster import Cluster
from flowtime_controller.gates import Gates
from flowtime_controller.kubeconfig import read_settings
from flowtime_controller.objects import Node
from flowtime_controller.options import Options
from flowtime_controller.sizes import Sizes
from flowtime_controller.usage import Usage
from flowtime_controller.watch import Watch
from flowtime_core.errors import InvalidInputError
from tests.controller.control_plane import write_kubeconfig
from tests.controller.manifests import pod
from tests.controller.test_reckoning import stored
from tests.servers import wait_for

THROTTLED = (429, [{"message": "slow down"}])


@pytest.fixture
def scripted(tmp_path):
    """Gives a cluster, the replies to fill in, and the paths asked for. After them, it hangs."""
    replies, asked = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            asked.append(self.path)
            if not replies:
                threading.Event().wait()
            status, lines = replies.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write("".join(json.dumps(line) + "\n" for line in lines).encode())

        do_PATCH = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield Cluster(str(write_kubeconfig(tmp_path / "config", url, "token"))), replies, asked
        server.shutdown()


def item(name, version="1"):
    made = "2026-01-01T00:00:00Z"
    fields = {"name": name, "uid": name, "resourceVersion": version, "creationTimestamp": made}
    return {"metadata": fields}


def page(*names, **metadata):
    return 200, [{"metadata": metadata, "items": [item(name) for name in names]}]


def test_a_watch_outlives_throttling_and_its_expiry(scripted):
    cluster, replies, asked = scripted
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}
    odd = item("odd") | {"spec": 1}
    replies += [
        THROTTLED,
        page("a", **{"continue": "next"}),
        page("b", resourceVersion="5"),
        (200, [{"type": "ADDED", "object": each} for each in (odd, item("c", "6"))] + [bookmark]),
        THROTTLED,
        (200, [{"type": "ERROR", "object": {"code": 410, "message": "too old"}}]),
        page("b", "d", resourceVersion="90"),
    ]
    watch = Watch(cluster, "/api/v1/nodes", Node, threading.Event())
    watch.start()
    wait_for(lambda: "resourceVersion=90" in asked[-1], "the new watch")
    watch.stop()
    assert "continue=next" in asked[2] and "resourceVersion=7" in asked[5]
    gone = {node.uid: is_gone for node, is_gone in watch.take()}
    assert gone == {"a": True, "b": False, "c": True, "d": False}


def test_a_gate_is_lifted_though_the_server_refuses_at_first(scripted):
    cluster, replies, asked = scripted
    replies += [(403, [{}]), (500, [{}]), THROTTLED, (200, [{}]), (200, [{}])]
    gates, held = Gates(cluster, Options([], False, 1e12, 1e12, 1e12), None), stored(pod("p"))
    gates.release(held, to="node")
    wait_for(lambda: gates.sweep([held]) or not replies, "the second try")
    assert [path.rpartition("/")[2] for path in asked] == ["status", "p", "status", "status", "p"]


def test_a_cluster_with_no_metrics_api_is_logged_once(scripted, caplog):
    cluster, replies, _ = scripted
    caplog.set_level(logging.INFO)
    replies += [(404, [{"message": "no such resource"}])] * 2
    usage, running = Usage(cluster, Options([], False, 1, 1, 1)), stored(pod("p", nodeName="a"))
    usage.sample([running])
    usage.sample([running])
    assert not replies and usage.of(running) is None
    assert caplog.text.count("no size is learnt") == 1


@pytest.mark.parametrize(
    ("message", "is_refusal"),
    [('pods "p" not found', False), ("the server could not find the requested resource", True)],
)
def test_a_deleted_pod_is_told_from_a_server_that_cannot_resize(scripted, message, is_refusal):
    cluster, replies, _ = scripted
    replies.append((404, [{"message": message}]))
    sizes, held = Sizes(cluster, None, Options([], False, 1, 1, 1)), stored(pod("p"))
    assert not sizes.resize(held)
    assert sizes.is_refused(held) == is_refusal


KUBECONFIG = """
current-context: {name}
contexts: [{{name: {name}, context: {{cluster: {name}, user: me}}}}]
users: [{{name: me, user: {{token: secret-of-{name}}}}}]
clusters:
  - name: {name}
    cluster: {{server: "https://127.0.0.1:1", certificate-authority: {name}.pem}}
"""


def kubeconfig(folder, name, encoding="utf-8"):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.pem").touch()
    (folder / "config").write_text(KUBECONFIG.format(name=name), encoding, newline="\r\n")
    return folder / "config"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_of_several_kubeconfigs_the_first_wins(encoding, tmp_path):
    one, two = (kubeconfig(tmp_path / name, name, encoding) for name in ("one", "two"))
    settings = read_settings(f"{tmp_path / 'absent'}:{one}:{two}")
    assert settings.api_key == {"BearerToken": "Bearer secret-of-one"}
    assert settings.ssl_ca_cert == str(tmp_path / "one/one.pem")


def test_a_tokens_file_may_end_in_a_newline(tmp_path):
    file = kubeconfig(tmp_path, "a")
    file.write_text(file.read_text().replace("token: secret-of-a", "tokenFile: token"))
    (tmp_path / "token").write_text("secret\n")
    assert read_settings(str(file)).auth_settings()["BearerToken"]["value"] == "Bearer secret"


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("server:", "sever:", "the server '' must"),
        ("server:", 'insecure-skip-tls-verify: "false", server:', "insecure-skip-tls-verify"),
        ("token: ", "token: [", "line 4"),
        ("name: me, ", "", "'name' key"),
        ("current-context: a", "current-context: b", "name b"),
        ("a.pem", "b.pem", "b.pem"),
        ("https://", "", "must start with https://"),
        ("user: me", "user: you", "name you"),
    ],
)
def test_a_fault_in_a_kubeconfig_is_named_but_not_its_token(right, wrong, cause, tmp_path):
    file = kubeconfig(tmp_path, "a")
    file.write_text(file.read_text().replace(right, wrong))
    with pytest.raises(InvalidInputError, match=f"config: .*{cause}") as refusal:
        read_settings(str(file))
    assert "secret" not in refusal.value.detail


@pytest.mark.parametrize("content", [None, b"", b"[1", b"text", b"a: 1", b"[1]", b"\xff\xfe\x00"])
def test_what_is_no_kubeconfig_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "mine").write_bytes(content)
    with pytest.raises(InvalidInputError, match="mine"):
        read_settings(str(tmp_path / "mine"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--namespace=a/b"], "'a/b'"),
        (["--observe", "--release-all"], "changes nothing"),
        (["--max-hold=inf"], "inf is not"),
        (["--linger=nan"], "--linger"),
    ],
)
def test_wrong_flags_are_refused(flags, cause, tmp_path):
    done = CliRunner().invoke(app, ["kubernetes", f"--kubeconfig={tmp_path / 'none'}", *flags])
    assert done.exit_code
    assert cause in f"{done.output} {done.exception}"
