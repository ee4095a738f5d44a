"""Real Redis servers and real `flowtime serve` processes, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import redis

from flowtime_service.private_redis import find_server

FLOWTIME = [sys.executable, "-c", "from flowtime_cli.main import main; main()"]


def free_port():
    """A port that the system gives nobody else for a minute, as a connection to it has just closed.

    So no other test can take it while its server starts. That must set SO_REUSEADDR, as all do.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=120):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return value


class _Process:
    """Starts on entry, and can be stopped or killed and started again on the same port."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="flowtime-test-")
        self.folder = Path(self._folder.name)
        self.port = free_port()
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception):
        self.stop()
        self._folder.cleanup()

    def start(self, wait=True):
        with (self.folder / "output.log").open("ab") as output:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"{type(self).__name__} ended:\n{self.output()}")
            return self.is_ready()

        wait_for(ready, f"{type(self).__name__} to be ready")
        return self

    def stop(self, how=signal.SIGTERM):
        """Gives the exit status."""
        if self.process is None:
            return None
        self.process.send_signal(how)
        try:
            return self.process.wait(40)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        self.process.kill()
        return self.process.wait()

    def output(self):
        return (self.folder / "output.log").read_text(errors="replace")

    def environment(self):
        return os.environ


class RedisServer(_Process):
    """Durable unless told otherwise: `RedisServer(appendfsync="no")`."""

    def __init__(self, **options):
        super().__init__()
        self.options = {"appendonly": "yes", "appendfsync": "always", "save": ""} | options
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)

    def command(self):
        options = {"bind": "127.0.0.1", "port": self.port, **self.options}
        pairs = ((f"--{name.replace('_', '-')}", str(value)) for name, value in options.items())
        return [find_server(), *(word for pair in pairs for word in pair)]

    def is_ready(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False


class ApiServer(_Process):
    """`flowtime serve`. Keywords are its settings: `ApiServer(redis.url, token="secret")`.

    With no URL it runs a private Redis. `http` is a plain client of it, with the token if any.
    """

    def __init__(self, redis_url=None, *, worker=False, env=None, **settings):
        super().__init__()
        self.settings = {"redis_url": redis_url, "no_worker": not worker, **settings}
        self.env = env or {}
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {settings['token']}"} if "token" in settings else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def __exit__(self, *exception):
        self.http.close()
        super().__exit__(*exception)

    def command(self):
        return [*FLOWTIME, "serve", "--port", str(self.port)]

    def environment(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("FLOWTIME_")}
        own = {f"FLOWTIME_{k.upper()}": str(v) for k, v in self.settings.items() if v is not None}
        return inherited | {"OMP_NUM_THREADS": "1"} | own | self.env

    def is_ready(self):
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def memory(self):
        """Resident bytes, on Linux."""
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")
