import logging
import subprocess
import sys

import numpy as np
import pytest

from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_formats.traces.pool_trace import encode_pool_trace
from flowtime_model.model_file import Model, fresh_weights, write_model
from tests.shared_data import ROOT

EXAMPLES = ROOT / "examples"
SMALL = ("--count", 4, "--traces", 2, "--fleet", "3x1")
FIGURES = ("mean_flowtime", "p95_flowtime", "max_flowtime", "makespan", "unfinished")


def only_case(run):
    assert not run.status, run.err
    (case,) = run.json["cases"]
    return case


@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("--dispatch", "queue", "--order", "listed"),
        ("--noise", 0.5, "--missing", 0.2, "--failure-rate", 0.1, "--seed", 3),
        ("--losses-per-hour", 2, "--downtime", 60),
        ("--broken", 0.2, "--slow", 0.2, "--slowdown", 3, "--retry-delay", 9),
        ("--slow", 0.2, "--dispatch", "queue", "--rebalance"),
        ("--hung", 0.2, "--task-timeout", 30, "--no-machine-health", "--max-losses", 2),
    ],
)
def test_each_figure_is_that_of_simulate(flowtime, busy_trace, settings):
    run = (busy_trace, "--fleet", "3x2", "--json", *settings)
    case = only_case(flowtime("compare", *run, "--policy", "actor", "--policy", "paper-peft"))
    assert list(case["policies"]) == ["actor", "paper-peft", "slack"]
    for policy, figures in case["policies"].items():
        alone = flowtime("simulate", *run, "--policy", policy).json
        assert [figures[name] for name in FIGURES] == [alone[name] for name in FIGURES]
        assert figures["lower_bound"] == pytest.approx(alone["lower_bound"])
        if policy == case["best_rule"]:
            assert case["lower_bound"] == figures["lower_bound"]


def test_generated_traces_are_those_of_the_trace_command(flowtime, tmp_path):
    files = [tmp_path / f"{seed}.csv" for seed in (7, 8)]
    for file in files:
        flowtime("trace", "--rate", 30, "--count", 4, "--seed", file.stem, "--out", file)
    common = ("compare", "--policy", "heft", "--seed", 7, "--noise", 0.3, "--json")
    generated = only_case(flowtime(*common, *SMALL, "--rate", 30))
    written = only_case(flowtime(*common, "--fleet", "3x1", *files))
    assert generated | {"name": ""} == written | {"name": ""}
    assert (written["traces"], written["samples"], written["workflows"]) == (2, 2, 8)

    apart = flowtime(*common, "--fleet", "3x1", *files, "--separately").json["cases"]
    assert [case["name"] for case in apart] == list(map(str, files))


def test_traces_are_generated_at_the_load_asked_for(flowtime):
    diamond = ("--workflow", EXAMPLES / "workflows/diamond.json", "--policy", "heft")
    run = flowtime("compare", *diamond, "--load", 0.3, "--load", 0.9, "--traces", 2, "--json")
    light, heavy = run.json["cases"]
    assert [light["load"], heavy["load"]] == pytest.approx([0.3, 0.9], rel=0.1)
    means = [case["policies"]["slack"]["mean_flowtime"] for case in (light, heavy)]
    assert heavy["lower_bound"] < means[0] < means[1]


def test_the_table_has_every_policy_the_best_rule_and_the_lower_bound(flowtime):
    arguments = ("compare", *SMALL, "--load", 0.8)
    case, lines = only_case(flowtime(*arguments, "--json")), flowtime(*arguments).out.splitlines()
    rows = {line.split()[0]: line for line in lines[2:-1]}
    assert rows.keys() == {"actor", "slack", "heft", "peft", "est", "lower"}
    assert rows[case["best_rule"]].endswith("best rule")
    assert rows["lower"].endswith(f"{case['lower_bound']:,.1f}")
    actor = case["policies"]["actor"]
    assert rows["actor"].split()[1] == f"{actor['mean_flowtime']:,.1f}"
    assert rows["actor"].endswith(f"{actor['gap']:+.2%} ± {actor['margin']:.2%}")
    assert "over 2 traces" in lines[-1]


def test_kube_is_among_the_usual_rows_where_machines_have_capacities(flowtime, tmp_path):
    (tmp_path / "fleet.csv").write_text("id,speed,capacity.cpu\na,1,4\nb,2,4\n")
    run = (
        EXAMPLES / "trace.csv",
        "--fleet",
        tmp_path / "fleet.csv",
        "--dispatch",
        "hold",
        "--json",
    )
    kube = only_case(flowtime("compare", *run))["policies"]["kube"]
    alone = flowtime("simulate", *run, "--policy", "kube").json
    assert (kube["mean_flowtime"], kube["stand_ins"]) == (alone["mean_flowtime"], [])


@pytest.fixture
def priced_cluster(tmp_path):
    path = tmp_path / "cluster.csv"
    path.write_text("id,speed,capacity.cpu,price\ncheap,1,8,1\ndear,2,8,20\n")
    return ("--fleet", path, "--policy", "slack")


def test_a_fleet_with_capacities_holds_and_is_loaded_as_asked(flowtime, priced_cluster):
    run = ("compare", *priced_cluster, "--count", 100, "--traces", 2, "--dispatch", "both")
    case = only_case(flowtime(*run, "--load", 0.7, "--json"))
    assert (case["dispatch"], case["load"]) == ("hold", pytest.approx(0.7, rel=0.15))
    slack = case["policies"]["slack"]
    assert slack["unfinished"] == 0
    assert slack["mean_flowtime"] > 1.5 * case["lower_bound"]


def test_cost_is_shown_and_weighed_where_there_are_prices(flowtime, priced_cluster):
    run = ("compare", *priced_cluster, "--count", 4, "--traces", 2, "--load", 0.2)
    free, thrifty = (
        only_case(flowtime(*run, "--cost-weight", weight, "--json"))["policies"]["slack"]["cost"]
        for weight in (0, 1e5)
    )
    assert 0 < thrifty < free
    assert f" {free:,.2f} " in flowtime(*run).out
    assert "Cost" not in flowtime("compare", *SMALL, "--load", 0.2, "--policy", "slack").out


def test_a_pools_trace_brings_its_own_machines(flowtime, tmp_path):
    trace, fleet = EXAMPLES / "trace.csv", EXAMPLES / "fleet.csv"
    saved = tmp_path / "pool.json"
    saved.write_bytes(encode_pool_trace(read_fleet(str(fleet)), read_trace(trace)))

    def policies(*source):
        return only_case(flowtime("compare", *source, "--policy", "heft", "--json"))["policies"]

    assert policies(saved) == policies(trace, "--fleet", fleet)
    assert policies(saved, "--fleet", "6x4") != policies(saved)


def test_a_model_file_runs_under_its_own_name(flowtime, busy_trace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "slack", Model(fresh_weights(0)))
    run = (busy_trace, "--fleet", "3x2", "--model", "slack", "--json")
    case = only_case(flowtime("compare", *run, "--policy", "slack"))
    alone = flowtime("simulate", *run).json["mean_flowtime"]
    assert case["best_rule"] == "slack"
    assert case["policies"]["./slack"]["mean_flowtime"] == alone
    assert case["policies"]["slack"]["mean_flowtime"] != alone


def test_a_rule_that_answers_for_a_model_is_named(flowtime, busy_trace, tmp_path):
    model = tmp_path / "[bold]overflows"
    write_model(model, Model(np.full_like(fresh_weights(0), 1e38)))
    run = flowtime("compare", busy_trace, "--fleet", "3x2", "--policy", "slack", "--model", model)
    assert "'slack' made decisions in place of" in run.err
    assert f"{model} (with slack)" in run.out


def test_workflows_that_never_finish_are_counted_and_not_averaged(flowtime):
    arguments = ("compare", *SMALL, "--rate", 9, "--policy", "heft", "--failure-rate", 1)
    case = only_case(flowtime(*arguments, "--json"))
    heft = case["policies"]["heft"]
    assert case["best_rule"] is None
    assert (heft["unfinished"], heft["mean_flowtime"], heft["gap"]) == (8, None, None)
    run = flowtime(*arguments)
    assert "8 of 8 workflows did not finish" in run.err
    assert "heft: 8 failed" in run.err
    assert "Unfinished" in run.out and "nan" not in run.out


def test_processes_and_a_dask_cluster_give_the_same_results(flowtime, tmp_path):
    distributed = pytest.importorskip("distributed")
    write_model(tmp_path / "model", Model(fresh_weights(1)))
    arguments = ("compare", *SMALL, "--load", 0.7, "--dispatch", "both", "--noise", 0.3, "--json")
    arguments += ("--policy", "heft", "--model", tmp_path / "model")
    here = flowtime(*arguments).json
    assert [case["dispatch"] for case in here["cases"]] == ["queue", "hold"]
    assert flowtime(*arguments, "--workers", 2).json == here
    with distributed.LocalCluster(
        n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=logging.ERROR
    ) as cluster:
        assert flowtime(*arguments, "--dask", cluster.scheduler_address).json == here
        assert cluster.scheduler.n_tasks == 2 * 2 * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("TRACE", "give --fleet"),
        ("TRACE TRACE --fleet 6x4", "is the same trace as"),
        ("TRACE --fleet 6x4 --rate 9", "do not go with trace files"),
        ("absent.csv --fleet 6x4", "absent.csv: cannot read it"),
        ("--count 2 --policy best", "unknown policy 'best'"),
        ("--count 2 --model TRACE", "not a safetensors file"),
        ("--load 0", "--load 0.0 must be"),
        ("--rate nan", "--rate nan must be"),
        ("--traces 100000", "lower --count or --traces"),
        ("--count 2 --plot load.txt", "must end in one of"),
        ("--count 2 --gantt absent/gantt.png", "there is no folder"),
        ("--count 2 --plot a.png --gantt a.png", "name the same file"),
        ("TRACE --fleet 6x4 --report trace.csv", "must end in one of .html"),
        ("--count 1 --plot load.png", "there is no load"),
    ],
)
def test_refusals_name_their_cause(flowtime, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [EXAMPLES / "trace.csv" if word == "TRACE" else word for word in arguments.split()]
    run = flowtime("compare", *words)
    assert (run.status, run.out) == (1, "")
    assert cause in run.err


def test_rules_alone_need_no_torch_and_no_plotting():
    script = (
        "import sys; from flowtime_cli.main import app\n"
        "app('compare --count 2 --traces 1 --policy heft'.split(), standalone_mode=False)\n"
        "sys.exit(' '.join({'torch', 'matplotlib'} & sys.modules.keys()) or None)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
