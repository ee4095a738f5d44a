import json
import sys
from types import SimpleNamespace

import pytest

from flowtime_cli.main import main


@pytest.fixture
def flowtime(monkeypatch, capsys):
    """Runs the root command in this process. `json` is what it printed, if asked for."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["flowtime", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        printed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=ended.value.code, out=out, err=err, json=printed)

    for name in ("FLOWTIME_URL", "FLOWTIME_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return run


@pytest.fixture
def busy_trace(flowtime, tmp_path):
    path = tmp_path / "busy.csv"
    assert flowtime("trace", "--rate", 60, "--count", 8, "--max-tasks", 14, "--out", path).out
    return path
