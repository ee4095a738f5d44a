import subprocess
import sys

from tests.shared_data import ROOT


def test_the_example_runs(api_server):
    command = [sys.executable, ROOT / "examples" / "dask_pipeline.py", api_server.url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[:2] == ["array: 499500", "week: 35"]
