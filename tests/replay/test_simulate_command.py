import json

import pytest

from flowtime_planner.policy import RULES


@pytest.fixture
def two_chains(tmp_path):
    """Listed out of order. On one machine of speed 2, the second row runs first and alone."""
    tasks = [{"id": "a", "runtime": 8}, {"id": "b", "runtime": 4, "parents": ["a"]}]
    (tmp_path / "chain.json").write_text(json.dumps({"tasks": tasks}))
    (tmp_path / "trace.csv").write_text("arrival,workflow\n15,chain.json\n10,chain.json\n")
    (tmp_path / "fleet.csv").write_text("id,speed\nm,2\n")
    return ["simulate", tmp_path / "trace.csv", "--fleet", tmp_path / "fleet.csv"]


@pytest.mark.parametrize("policy", ["heft", "paper-est"])
def test_the_json_holds_the_figures_worked_out_by_hand(flowtime, two_chains, policy):
    printed = flowtime(*two_chains, "--policy", policy, "--json").json
    assert printed["flowtimes"] == [7, 6]
    figures = ("mean_flowtime", "p95_flowtime", "makespan", "lower_bound", "decisions")
    assert [printed[name] for name in figures] == [6.5, 6.95, 12, 6, 4]
    assert printed["seconds"] > 0


def test_the_table_shows_the_lower_bound_beside_the_mean(flowtime, two_chains):
    lines = [line.split() for line in flowtime(*two_chains, "--policy", "slack").out.splitlines()]
    assert ["Mean", "flowtime", "6.50", "s"] in lines
    assert ["Lower", "bound", "6.00", "s"] in lines


def test_a_rule_that_answers_for_the_actor_is_named(flowtime, two_chains, monkeypatch):
    assert not flowtime(*two_chains, "--policy", "slack").err
    monkeypatch.setattr("flowtime_model.actor.load_actor", lambda path: RULES["slack"])
    assert "'slack' made decisions in place of 'actor'" in flowtime(*two_chains).err


def test_workflows_that_never_finish_are_told_of(flowtime, two_chains):
    failing = [*two_chains, "--policy", "slack", "--failure-rate", 1]
    assert "nan" not in flowtime(*failing).out
    run = flowtime(*failing, "--json")
    assert "2 of 2 workflows did not finish" in run.err
    assert (run.json["mean_flowtime"], run.json["flowtimes"]) == (None, [None, None])


@pytest.mark.parametrize(
    "option",
    [
        ["--noise", 0.9],
        ["--missing", 0.9],
        ["--failure-rate", 0.2],
        ["--losses-per-hour", 5],
        ["--broken", 0.25],
        ["--slow", 0.25],
        ["--hung", 0.25],
        ["--dispatch", "queue"],
        ["--order", "listed"],
    ],
)
def test_each_option_changes_the_run_and_repeatably(flowtime, busy_trace, option):
    def flowtimes(*options):
        command = ["simulate", busy_trace, "--fleet", "4x1", "--policy", "slack", "--json"]
        return flowtime(*command, *options).json["flowtimes"]

    assert flowtimes(*option) == flowtimes(*option) != flowtimes()


@pytest.mark.parametrize(
    ("trouble", "option"),
    [
        ("--slow 0.25", "--slowdown 3"),
        ("--broken 0.25", "--no-machine-health"),
        ("--failure-rate 0.1", "--retry-delay 500"),
        ("--failure-rate 0.1", "--retry-delay 0"),
        ("--losses-per-hour 5", "--max-losses 1"),
        ("--slow 0.25 --dispatch queue", "--rebalance"),
    ],
)
def test_each_setting_changes_how_trouble_is_met(flowtime, busy_trace, trouble, option):
    command = ["simulate", busy_trace, "--fleet", "1x4", "--policy", "slack", "--json"]
    command += trouble.split()
    assert (
        flowtime(*command, *option.split()).json["flowtimes"]
        != (flowtime(*command).json["flowtimes"])
    )


@pytest.mark.parametrize("options", ["", "--dispatch queue", "--dispatch queue --rebalance"])
def test_a_run_with_hung_machines_ends_and_says_what_is_stuck(flowtime, busy_trace, options):
    command = ["simulate", busy_trace, "--fleet", "1x4", "--policy", "slack", "--json"]
    command += ["--hung", 0.25, *options.split()]
    run = flowtime(*command)
    stuck = [place for place, flowtime in enumerate(run.json["flowtimes"]) if flowtime is None]
    assert stuck and run.json["unfinished_by_cause"] == {"hung": stuck}
    assert "hung machine" in run.err and f"in the trace: {stuck[0] + 1}" in run.err
    assert flowtime(*command, "--task-timeout", 60).json["unfinished"] == 0


def test_a_task_that_fits_nowhere_is_told_from_one_that_waits(flowtime, two_chains, tmp_path):
    (tmp_path / "gpu.json").write_text('{"tasks": [{"id": "a", "requires": {"gpu": "yes"}}]}')
    (tmp_path / "trace.csv").write_text("arrival,workflow\n0,chain.json\n1,gpu.json\n2,chain.json")
    command = [*two_chains, "--policy", "slack", "--json"]
    for option, cause in (("--hung", "hung"), ("--broken", "failed")):
        causes = flowtime(*command, option, 1).json["unfinished_by_cause"]
        assert causes == {cause: [0, 2], "no_match": [1]}


def test_an_attempt_that_is_revoked_is_paid_for(flowtime, two_chains, tmp_path):
    (tmp_path / "fleet.csv").write_text("id,speed,price\nm,2,3600\n")
    run = flowtime(*two_chains, "--policy", "slack", "--hung", 1, "--task-timeout", 6, "--json")
    assert run.json["cost"] == pytest.approx(2 * 3 * (4 + 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy", "best"], "best"),
        (["--policy", "heft", "--model", "x"], "--model is for --policy actor"),
        (["--model", "absent.safetensors"], "absent.safetensors"),
        (["--policy", "heft", "--noise", "nan"], "noise"),
        (["--policy", "heft", "--fleet", "9x9"], "--fleet is given 2 times"),
        (["--policy", "heft", "--share", "3"], "research=3"),
        (["--policy", "heft", "--share", "a=0"], "'a=0'"),
        (["--policy", "heft", "--share", "a=1", "--share", "a=2"], "twice"),
        (["--policy", "heft", "--cost-weight", "inf"], "cost_weight"),
        (["--policy", "heft", "--task-timeout", "0"], "task_timeout"),
        (["--policy", "heft", "--retry-delay", "nan"], "retry_delay"),
        (["--policy", "heft", "--slow", "0.6", "--hung", "0.6"], "add up"),
    ],
)
def test_bad_options_are_named(flowtime, two_chains, options, message):
    run = flowtime(*two_chains, *options)
    assert run.status
    assert message in run.err
