"""A model file and traces of the first release give the flowtimes that they gave then."""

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
    for field, value in RUNS[name]["result"].items():
        if field != "seconds":
            assert result[field] == pytest.approx(value), field
