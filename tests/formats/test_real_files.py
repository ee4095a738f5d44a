import csv

import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from flowtime_formats.workflows.native import write_workflow
from tests.shared_data import SHARED, needs_shared

pytestmark = needs_shared

FOLDER = SHARED / "workflows"
EXPECTED = FOLDER / "expected.csv"
ROWS = list(csv.DictReader(EXPECTED.read_text().splitlines())) if EXPECTED.exists() else []
READABLE = [row["file"] for row in ROWS if row["result"] == "read"]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_published_figures(row):
    if row["result"] != "read":
        with pytest.raises(InvalidInputError) as refusal:
            read_workflow_file(FOLDER / row["file"])
        assert f"refused: {refusal.value.code}" == row["result"]
        return
    spec, _, warnings, *_ = read_workflow_file(FOLDER / row["file"])
    assert (len(spec.ids), spec.edges) == (int(row["tasks"]), int(row["edges"]))
    assert spec.shape.total_runtime == pytest.approx(float(row["total_runtime"] or 0), abs=1e-3)
    assert spec.shape.critical_path == pytest.approx(float(row["critical_path"] or 0), abs=1e-3)
    assert row["total_runtime"] or any("no runtime" in warning for warning in warnings)
    assert all(spec.types)
    assert read_workflow(write_workflow(spec)).spec == spec
