import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.commands.conftest import dask_cluster, pool  # noqa: F401
from tests.servers import wait_for

# `make test-snakemake` names the Python of an environment with the client and the newest Snakemake.
PYTHON = os.environ.get("FLOWTIME_TEST_SNAKEMAKE", sys.executable)
SNAKEMAKE = [PYTHON, "-m", "snakemake", "--executor", "flowtime"]


def _heed_ctrl_c():
    """A shell's background job ignores it, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Run:
    def __init__(self, folder, command, pool):  # noqa: F811
        self.folder, self._pool = folder, pool
        with (folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=folder, stdout=output, stderr=output, preexec_fn=_heed_ctrl_c
            )

    def end(self, status=0):
        """Wait for it to exit with this status, and give what it printed."""
        self.process.wait(300)
        output = self.read("output")
        assert self.process.returncode == status, output
        return output

    def read(self, name):
        return (self.folder / name).read_text()

    def workflow(self):
        def find():
            has_ended = self.process.poll() is not None
            own = [one for one in self._pool.workflows() if one.id.startswith(self.folder.name)]
            assert own or not has_ended, self.read("output")
            return own

        return self._pool.workflow(wait_for(find, "its workflow")[0].id)

    def tasks(self):
        return {task.id: task for task in self.workflow().tasks}


@pytest.fixture
def snakemake(api_server, pool, dask_cluster, tmp_path):  # noqa: F811
    """Start a Snakefile in a folder of its own, on the one worker of two cores."""
    runs = []

    def start(snakefile, *options, files=()):
        folder = tmp_path / f"run{len(runs)}"
        folder.mkdir()
        for name, text in {"Snakefile": snakefile, **dict(files)}.items():
            Path(folder, name).write_text(textwrap.dedent(text))
        where = ["--flowtime-url", api_server.url, "--flowtime-pool", pool.id]
        where += ["--flowtime-dask", dask_cluster.scheduler_address]
        usual = ["--jobs", "unlimited", "--default-resources", "mem_mb=100"]
        runs.append(Run(folder, [*SNAKEMAKE, *where, *usual, *options], pool))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()
