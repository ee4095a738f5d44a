"""The compose file's services as local processes. Only their addresses are changed."""

import contextlib
import json
import os
import re
import shutil

import httpx
import yaml

from flowtime_service.private_redis import find_server
from tests.operations.tools import ROOT, tool
from tests.servers import FLOWTIME, RedisServer, _Process

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/flowtime.json").read_text())


def compose_services(**variables):
    def value(found):
        return variables.get(found[1], found[2])

    text = re.sub(r"\$\{(\w+):-(.*?)\}", value, (ROOT / "docker-compose.yml").read_text())
    return yaml.safe_load(text)["services"]


class Program(_Process):
    """It is ready once `path` answers; with no path, at once."""

    def __init__(self, path=None):
        super().__init__()
        self.arguments, self.env, self._path = [], {}, path
        self.url = f"http://127.0.0.1:{self.port}"
        self._http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def __exit__(self, *exception):
        self._http.close()
        super().__exit__(*exception)

    def command(self):
        return self.arguments

    def environment(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("FLOWTIME_")}
        return inherited | {"OMP_NUM_THREADS": "1"} | self.env

    def get(self, path, headers=None, **query):
        return self._http.get(path, params=query, headers=headers)

    def is_ready(self):
        try:
            return self._path is None or self.get(self._path).is_success
        except httpx.TransportError:
            return False


class _ComposeRedis(RedisServer):
    def __init__(self, service):
        super().__init__()
        self._options = service["command"][1:]

    def command(self):
        return [find_server(), *self._options, "--bind", "127.0.0.1", "--port", str(self.port)]


class Stack(contextlib.ExitStack):
    def __init__(self, token, worker_settings):
        super().__init__()
        services = compose_services(FLOWTIME_TOKEN=token)
        self.redis = _ComposeRedis(services["redis"])
        self.api, self.worker, self.simulator = Program("/readyz"), Program("/metrics"), Program()
        # Named as the containers name each other, so that a wrong name or port reaches nothing.
        api, worker = (services[name]["environment"] for name in ("api", "worker"))
        self._local_ports = {
            "redis:6379": self.redis.port,
            f"api:{api['FLOWTIME_PORT']}": self.api.port,
            f"worker:{worker['FLOWTIME_METRICS_PORT']}": self.worker.port,
        }
        for name in ("api", "worker", "simulator"):
            self._configure(getattr(self, name), services[name])
        self.worker.env |= worker_settings

    def start(self):
        for process in (self.redis, self.worker, self.api, self.simulator):
            self.enter_context(process)
        return self

    def start_prometheus(self):
        binary, prometheus = tool("prometheus"), Program("/-/ready")
        shutil.copytree(ROOT / "deploy/prometheus", prometheus.folder, dirs_exist_ok=True)
        config = prometheus.folder / "prometheus.yml"
        config.write_text(self._localised(config.read_text()).replace(": 5s", ": 1s"))
        prometheus.arguments = [
            binary,
            f"--config.file={config}",
            f"--storage.tsdb.path={prometheus.folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{prometheus.port}",
        ]
        return self.enter_context(prometheus)

    def _configure(self, program, service):
        program.arguments = [*FLOWTIME, *map(self._localised, service["command"])]
        for name, value in service["environment"].items():
            own = str(program.port) if name.endswith("_PORT") else self._localised(value)
            program.env[name] = own

    def _localised(self, text):
        for address, port in self._local_ports.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        assert "://" not in text or "://127.0.0.1:" in text, f"{text} names no service"
        return text.replace("0.0.0.0", "127.0.0.1")
