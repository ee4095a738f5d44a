import importlib
import math
import pkgutil
from argparse import ArgumentParser

import msgspec
import pytest

import benchmarks
from benchmarks.common.checks import Checks, read_recorded

RECORDED = """
[demo]
delay = { value = 10, may_rise = 2 }
gap = { value = -0.5, may_rise = 0.25 }
rate = { value = 100, may_fall = 20 }
exact = { value = 1, may_rise = 0 }
"""


@pytest.fixture
def checks(tmp_path):
    (tmp_path / "recorded.toml").write_text(RECORDED)
    return Checks("demo", tmp_path / "recorded.toml")


def failures(checks):
    try:
        checks.finish()
    except SystemExit as exit:
        return exit.code.splitlines()
    return []


@pytest.mark.parametrize(
    ("name", "passing", "failing"),
    [
        ("delay", [0, 10, 12], [12.1, math.inf, math.nan]),
        ("gap", [-0.9, -0.25], [-0.24, 0.5]),
        ("rate", [80, 100, 500], [79.9, math.nan]),
        ("exact", [0, 1], [1.01]),
    ],
)
def test_a_figure_fails_only_when_worse_by_more_than_its_tolerance(checks, name, passing, failing):
    for measured in passing:
        checks.hold(name, measured)
    assert failures(checks) == []
    for measured in failing:
        checks.hold(name, measured)
    assert len(failures(checks)) == len(failing)


def test_every_failure_is_named(checks):
    checks.hold("delay", 13)
    checks.hold("dealy", 1)
    checks.require(True, "this holds")
    checks.require(False, "a workflow was lost")
    assert failures(checks) == [
        "Failed: delay is 13 (recorded 10, limit 12)",
        "Failed: dealy is 1, and has no recorded value",
        "Failed: a workflow was lost",
    ]


@pytest.mark.parametrize(
    ("arguments", "is_held"),
    [("", True), ("--size 5", True), ("--jobs 2", True), ("--size 6", False)],
)
def test_figures_are_held_only_under_the_options_they_were_recorded_with(
    checks, monkeypatch, capsys, arguments, is_held
):
    parser = ArgumentParser()
    parser.add_argument("--size", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    monkeypatch.setattr("sys.argv", ["demo", *arguments.split()])
    checks.parse(parser, "jobs")
    checks.hold("delay", 99)
    checks.require(False, "a workflow was lost")
    assert len(failures(checks)) == 1 + is_held
    assert ("Not checked with --size" in capsys.readouterr().err) != is_held


@pytest.mark.parametrize("rest", ["", ", may_rise = 1, may_fall = 1", ", may_rise = 1, slack = 1"])
def test_a_recorded_figure_needs_exactly_one_tolerance(tmp_path, rest):
    (tmp_path / "recorded.toml").write_text(f"[demo]\ndelay = {{ value = 1{rest} }}")
    with pytest.raises(msgspec.ValidationError):
        read_recorded(tmp_path / "recorded.toml")


def test_every_benchmark_imports_and_every_recorded_table_has_a_benchmark():
    names = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    checked = {
        name.removeprefix("benchmarks.").removesuffix(".__main__")
        for name in names
        if isinstance(getattr(importlib.import_module(name), "checks", None), Checks)
    }
    assert checked == read_recorded().keys()
