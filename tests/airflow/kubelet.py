"""A stand-in kubelet, which runs each bound pod's command as a local process."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

from flowtime_controller.cluster import ClusterError


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Kubelet:
    """`environment` stands for the image. `pods` keeps every pod that was run, as it was then."""

    def __init__(self, cluster, path, folder, environment):
        self.cluster, self.path, self.folder = cluster, path, folder
        self.environment, self.pods, self.exit_codes = environment, {}, {}
        self._processes, self._is_stopped = {}, threading.Event()
        self._threads = ThreadPoolExecutor(32)
        self._jobs = []

    def __enter__(self):
        self._jobs.append(self._threads.submit(self._follow))
        return self

    def __exit__(self, *exception):
        self._is_stopped.set()
        self._jobs[0].result()
        for name in self._processes:
            self._signal(name, signal.SIGKILL)
        self._threads.shutdown()
        for job in self._jobs:
            job.result()

    def _follow(self):
        while not self._is_stopped.wait(0.2):
            for pod in self.cluster.get(self.path, dict)["items"]:
                name = pod["metadata"]["name"]
                if "deletionTimestamp" in pod["metadata"]:
                    self._delete(name)
                elif pod["spec"].get("nodeName") and name not in self.pods:
                    self._start(name, pod)

    def _start(self, name, pod):
        [container] = pod["spec"]["containers"]
        # A real kubelet mounts this file at the container's `terminationMessagePath`.
        (message := self.folder / f"{name}.message").touch()
        mounts = {container["terminationMessagePath"]: str(message)}
        variables = {v["name"]: mounts.get(v["value"], v["value"]) for v in container["env"]}
        with (self.folder / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                [*container.get("command", ()), *container["args"]],
                env=self.environment | variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.pods[name] = pod
        self._set_status(name, phase="Running")
        self._jobs.append(self._threads.submit(self._await_end, name, container, message, now()))

    def _await_end(self, name, container, message, started_at):
        code = self._processes[name].wait()
        code = self.exit_codes[name] = 128 - code if code < 0 else code
        end = {"exitCode": code, "message": message.read_text()}
        end |= {"startedAt": started_at, "finishedAt": now()}
        status = {"name": container["name"], "state": {"terminated": end}}
        status |= {"image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
        self._set_status(name, phase="Failed" if code else "Succeeded", containerStatuses=[status])

    def _set_status(self, name, **status):
        with suppress(ClusterError):  # It may have been deleted.
            self.cluster.patch(f"{self.path}/{name}/status", {"status": status})

    def _delete(self, name):
        if name in self._processes and name not in self.exit_codes:
            self._signal(name, signal.SIGTERM)
        else:
            with suppress(ClusterError):
                self.cluster.send("DELETE", f"{self.path}/{name}", {"gracePeriodSeconds": 0})

    def _signal(self, name, number):
        if name not in self.exit_codes:
            with suppress(ProcessLookupError):
                os.killpg(self._processes[name].pid, number)
