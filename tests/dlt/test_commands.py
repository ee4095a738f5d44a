import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from flowtime_cli.main import app
from tests.dlt.trees import body

EXAMPLE = body(47, 5, [(10, 100), (5, 50), (4, 40)])
ROOT = ["--load-gb", "47", "--root-gflops", "5"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(app, ["dlt", *arguments], input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def test_solve_prints_a_table():
    output = run("solve", *ROOT, "--child", "lab=5:50", "--child", "10:100", "--child", "4:40")
    rows = [line.split() for line in output.splitlines()]
    assert ["lab", "0.1064", "5", "200", "300", "400"] in rows
    assert "T* = 400 s (exact)" in output
    assert "outside its range" not in output
    assert "outside its range" in run("solve", *ROOT)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_solve_reads_a_file_and_options_override_it(tmp_path, encoding):
    (tmp_path / "tree.json").write_text(json.dumps(EXAMPLE), encoding=encoding)
    assert json.loads(run("solve", "tree.json", "--json"))["t_star"] == pytest.approx(400)
    doubled = run("solve", "tree.json", "--load-gb", "94", "--order", "given", "--json")
    assert json.loads(doubled)["t_star"] == pytest.approx(800)


def test_a_long_table_says_what_it_left_out():
    assert "10 more children" in run("solve", "-", stdin=json.dumps(body(1, 1, [(1, 50)] * 60)))


def test_ids_stay_text_in_the_table_and_the_diagram(tmp_path):
    output = run("solve", *ROOT, "--child", "[/b]$\\x$\x1b=5:50", "--diagram", "new/timing.svg")
    assert "[/b]$\\x$\\x1b" in output
    assert "[/b]$\\x$\\x1b" in (tmp_path / "new/timing.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["solve"], "--load-gb"),
        (["solve", "missing.json"], "cannot read missing.json"),
        (["solve", "text"], "cannot read text as JSON"),
        (["solve", *ROOT, "--child", "5"], "is not [ID=]GFLOPS:LINK"),
        (["solve", *ROOT, "--child", "nan:5"], "children[0].gflops"),
        (["solve", *ROOT, "--gflop-per-gb", "0"], "gflop_per_gb"),
        (["solve", *ROOT, "--diagram", "timing.doc"], ".png"),
        (["evaluate", "--model", "text"], "is not a model"),
        (["evaluate", "--model", "missing"], "cannot read missing"),
        (["train", "--out", "text/model"], "cannot write"),
    ],
)
def test_bad_input_gets_a_message(tmp_path, arguments, cause):
    (tmp_path / "text").write_text("neither JSON nor a model")
    assert cause in run(*arguments, status=1)


def test_a_trained_model_can_be_evaluated(tmp_path):
    trained = run("train", "--samples", "4000", "--max-epochs", "10", "--out", "model", "--json")
    report = json.loads(run("evaluate", "--model", "model", "--samples", "1000", "--json"))
    assert report["uniform"]["r2"] == pytest.approx(json.loads(trained)["held_out"]["r2"], abs=0.05)
    output = run("evaluate", "--samples", "500", "--plot", "errors.png")
    assert all(word in output for word in ("R2", "MAPE", "heterogeneity", "link_variation"))
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")


def test_only_training_imports_torch():
    script = f"""
import sys
from flowtime_cli.main import app
app(["dlt", "--help"], standalone_mode=False)
assert "numpy" not in sys.modules
app(["dlt", "solve", *{ROOT}, "--child", "5:50"], standalone_mode=False)
app(["dlt", "evaluate", "--samples", "100"], standalone_mode=False)
import flowtime_service.routes.dlt
assert not {{"torch", "numba", "matplotlib"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
