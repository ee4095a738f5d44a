"""Traces of the first release give the flowtimes that they gave then, and its model nearly so."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.servers import FLOWTIME

SAMPLES = Path(__file__).with_name("samples")
RUNS = json.loads((SAMPLES / "simulations.json").read_text())


@pytest.mark.parametrize("name", RUNS)
def test_a_simulation_gives_what_it_gave(name):
    command = [*FLOWTIME, "simulate", *RUNS[name]["options"].split(), "--dispatch=queue", "--json"]
    result = json.loads(subprocess.check_output(command, cwd=SAMPLES))
    expected = {field: value for field, value in RUNS[name]["result"].items() if field != "seconds"}
    if name == "model":  # it is converted as it loads, and then has more machines to choose from
        assert result["mean_flowtime"] == pytest.approx(expected["mean_flowtime"], rel=0.02)
        expected = {field: expected[field] for field in ("lower_bound", "unfinished", "decisions")}
    for field, value in expected.items():
        assert result[field] == pytest.approx(value), field
