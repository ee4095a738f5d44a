import json
import subprocess
import sys

from tests.shared_data import ROOT

RUN = """
import sys
from flowtime_cli.main import main
try:
    main()
finally:
    assert not {"numba", "scipy", "torch"} & set(sys.modules)
"""


def inspect(*arguments):
    command = [sys.executable, "-c", RUN, "inspect", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_json():
    result = inspect(ROOT / "examples" / "workflows" / "mosaic.dax", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "format": "dax",
        "tasks": 3,
        "edges": 2,
        "total_runtime": 70.5,
        "critical_path": 56,
        "warnings": [],
    }


def test_the_table_shows_warnings_and_ids_as_text(tmp_path):
    path = tmp_path / "workflow"
    path.write_text(json.dumps({"tasks": [{"id": "[/bold]\x1b[2J"}, {"id": "b", "runtime": 2}]}))
    table = inspect(path).stdout
    assert "Total runtime  2.000 s" in table
    assert r"1 task ('[/bold]\x1b[2J')" in table


def test_a_refusal_is_one_line(tmp_path):
    result = inspect(tmp_path / "gone.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith("gone.json: cannot read it: No such file or directory\n")
    assert result.stderr.count("\n") == 1


def test_a_job_shop_shows_its_jobs_and_machines():
    table = inspect(ROOT / "examples" / "job-shop.fjs").stdout
    assert "Jobs           3\nMachines       3\nTasks          7\nEdges          4\n" in table
