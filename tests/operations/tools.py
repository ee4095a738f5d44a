"""The outside programs that these tests run. `.ci/install-tools` installs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def tool(*names):
    """The path of the first of these on PATH. Without one the test is skipped, but fails in CI."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    reason = f"{names[0]} is not on PATH: .ci/install-tools installs it"
    if os.environ.get("FLOWTIME_REQUIRE_TOOLS") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


def run(*command, env=None):
    """The output of a command that must succeed."""
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
