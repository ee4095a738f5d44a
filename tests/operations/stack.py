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

    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    return json.loads(re.sub(r"\$\{(\w+):-(.*?)\}", value, json.dumps(services)))


class Program(_Process):
    """It is ready once `path` answers; with no path, at once."""

    def __init__(self, path=None, token=None):
        super().__init__()
        self.arguments, self.env, self._path = [], {}, path
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60)

    def __exit__(self, *exception):
        self._http.close()
        super().__exit__(*exception)

    def command(self):
        return self.arguments

    def environment(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("FLOWTIME_")}
        return inherited | {"OMP_NUM_THREADS": "1"} | self.env

    def get(self, path, **query):
        return self._http.get(path, params=query)

    def is_ready(self):
        try:
            return self._path is None or self.get(self._path).is_success
        except httpx.TransportError:
            return False


class ComposeRedis(RedisServer):
    def __init__(self, service):
        super().__init__()
        self._options = service["command"][1:]

    def command(self):
        return [find_server(), *self._options, "--bind", "127.0.0.1", "--port", str(self.port)]


class Stack(contextlib.ExitStack):
    def __init__(self, token, worker_settings):
        super().__init__()
        services = compose_services(FLOWTIME_TOKEN=token)
        self.redis = ComposeRedis(services["redis"])
        self.api, self.worker = Program("/readyz", token), Program("/metrics", token)
        self.simulator, self._prometheus = Program(), services["prometheus"]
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
        tool("prometheus")
        prometheus, service = Program("/-/ready"), self._prometheus
        folder = shutil.copytree(ROOT / "deploy/prometheus", prometheus.folder, dirs_exist_ok=True)

        def in_folder(text):
            return re.sub(r"/etc/prometheus/|/tmp/|(?<==)/(?=prometheus$)", f"{folder}/", text)

        config = folder / "prometheus.yml"
        config.write_text(in_folder(self._localised(config.read_text())).replace(": 5s", ": 1s"))
        (script,) = service["command"]
        script = f"{in_folder(script)} --web.listen-address=127.0.0.1:{prometheus.port}"
        prometheus.arguments = [*service["entrypoint"], script]
        prometheus.env = service["environment"]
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
        return text
