"""Public workflow files and reference figures, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("FLOWTIME_REFERENCE_DATA", ROOT.parent / "shared"))

needs_shared = pytest.mark.skipif(
    not (SHARED / "workflows").is_dir(),
    reason="no reference data: set FLOWTIME_REFERENCE_DATA to the folder that holds it",
)
