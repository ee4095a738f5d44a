import json
import subprocess
import sys

import pytest

from flowtime_model.model_file import SHIPPED_FILE, read_model
from flowtime_model.training.recipe import BUILT_IN, read_recipe
from flowtime_model.training.run_folder import RunFolder
from tests.shared_data import ROOT

DIAMOND = ROOT / "examples/workflows/diamond.json"
SMALL = (DIAMOND, "--fleet", "3x1", "--set", "tasks=40", "--set", "validation_scenarios=2")
RECIPE = """seed = 7
neighbours = 0
left_to_rule = ["data"]

[[stage]]
kind = "imitate"
rounds = 1
scenarios = 1

[[stage]]
kind = "ppo"
rounds = 2
scenarios = 1
"""


def test_a_recipe_gives_a_model_that_runs_with_its_log_and_plot(flowtime, tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    out, folder = tmp_path / "new" / "model", tmp_path / "new" / "model.run"
    options = ("--recipe", tmp_path / "recipe.toml", "--teacher", "heft", "--reward", "completion")
    done = flowtime("train", "--out", out, *SMALL, *options)
    assert done.status == 0
    assert all(word in done.out and word in done.err for word in ("slack", "lower bound"))

    model = read_model(out)
    imitated, improved = model.recipe["stages"]
    assert (model.recipe["seed"], model.neighbours, bool(model.critic)) == (7, 0, True)
    assert (imitated["teacher"], improved["reward"]) == ("heft", "completion")
    assert (read_model(folder / "2-ppo.safetensors").weights == model.weights).all()
    assert model.left_to_rule == ("data",)
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    last = json.loads((folder / "log.jsonl").read_text().splitlines()[-1])
    assert last.keys() >= {"kl", "clip_fraction", "entropy", "explained_variance", "validation"}
    examples = (ROOT / "examples/trace.csv", "--fleet", ROOT / "examples/fleet.csv")
    run = flowtime("simulate", *examples, "--model", out)
    assert (run.status, run.err) == (0, "")


@pytest.mark.parametrize(
    ("options", "kinds"), [((), ["ppo"]), (("--teacher", "heft"), ["imitate", "ppo"])]
)
def test_a_model_is_tuned_on_a_trace_by_ppo(flowtime, tmp_path, no_plots, options, kinds):
    trace, out = tmp_path / "trace.csv", tmp_path / "model"
    flowtime("trace", DIAMOND, "--rate", 60, "--count", 20, "--out", trace)
    brief = ("--set", "rounds=1", "--set", "scenarios=1", "--from", "shipped", *options)
    assert flowtime("train", "--out", out, "--trace", trace, *SMALL[1:], *brief).status == 0
    recipe = read_model(out).recipe
    assert [stage["kind"] for stage in recipe["stages"]] == kinds
    assert recipe["from_recipe"] == read_model().recipe
    assert str(tmp_path) not in json.dumps(recipe)


def test_a_killed_run_resumes(flowtime, tmp_path, no_plots):
    def command(name, rounds):
        stage = f"evolve:scenarios=1,validate_every=5,keep=last,rounds={rounds}"
        return ["train", "--out", str(tmp_path / name), *map(str, SMALL), "--stage", stage]

    program = [sys.executable, "-c", "from flowtime_cli.main import main; main()"]
    with subprocess.Popen(program + command("a", 10**6), stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any("evolve 10/" in line for line in run.stderr)
        finally:
            run.kill()
    rounds = RunFolder(tmp_path / "a.run").load(1).rounds + 3
    assert "evolve 0/" not in flowtime(*command("a", rounds)).err
    assert "evolve 0/" in flowtime(*command("b", rounds)).err
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--stage", "sac"], "stage 1: its kind is 'sac'"),
        (["--stage", "ppo:round=3"], "unknown setting 'round'"),
        (["--stage", "ppo:rounds"], "NAME=VALUE"),
        (["--stage", "ppo:rounds=many"], "rounds is 'many'"),
        (["--stage", "ppo:rounds=0"], "rounds is '0': Expected `int` >= 1"),
        (["--stage", "dqn:discount=1.5"], "discount is '1.5': Expected `float` <= 1"),
        (["--stage", "evolve:sigma=nan"], "sigma is 'nan': Expected `float` >= 0"),
        (["--stage", "evolve", "--teacher", "heft"], "no stage of this recipe has a setting"),
        (["--teacher", "helft"], "the teacher 'helft' is neither"),
        (["--seed", "-1"], "seed is -1: Expected `int` >= 0"),
        (["--recipe", "missing.toml"], "neither a file nor one of"),
        (["--recipe", DIAMOND], "it is not TOML"),
        (["--from", DIAMOND], "not a safetensors file"),
        (["--rate", "9"], "needs --fleet"),
        (["--rate", "nan", "--fleet", "2x2"], "--rate is nan"),
        (["--trace", ROOT / "examples/trace.csv", "--fleet", "2x2"], "at least 8 arrivals"),
        ([DIAMOND, "--trace", "trace.csv"], "not both"),
        ([DIAMOND, "--out", DIAMOND], "would overwrite"),
        (["--from", SHIPPED_FILE, "--out", SHIPPED_FILE, "--run-dir", DIAMOND], "would overwrite"),
        (["--teacher", DIAMOND, "--out", DIAMOND], "would overwrite"),
        (["--objective", "makespan", "--rate", "9", "--fleet", "2x2"], "--rate has no use"),
        (["--dask", "http://127.0.0.1:1"], "no Dask scheduler's address"),
        (["--recipe", "x" * 300], "neither a file nor one of"),
        (["--teacher", "x" * 300], "is neither"),
        (["--out", ROOT], "is a folder"),
        (["--run-dir", DIAMOND], "cannot use the run folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(flowtime, tmp_path, options, message):
    done = flowtime("train", "--out", tmp_path / "model", *options)
    assert (done.status, done.out) == (1, "")
    assert message in done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "plain").write_text(RECIPE)
    (tmp_path / "saved").write_text(RECIPE, encoding, newline="\r\n")
    assert read_recipe(str(tmp_path / "saved")) == read_recipe(str(tmp_path / "plain"))


def test_every_built_in_recipe_reads():
    assert BUILT_IN.keys() == {"quick", "shipped", "paper", "makespan-ppo", "makespan-dqn"}
    assert all(read_recipe(name).stages for name in BUILT_IN)
