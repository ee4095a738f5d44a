"""What a benchmark's result depends on: the code, and the reference data."""

import hashlib
import sys
from functools import cache
from pathlib import Path

from tests.shared_data import ROOT, SHARED

_SOURCES = ("*/flowtime_*/**/*", "benchmarks/**/*", "constraints.txt")


@cache
def code_digest(root: Path = ROOT) -> str:
    """Saved results are kept under this name, so that none is reused after the code changes."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in root.glob(pattern)):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(bytes(path.relative_to(root)))
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def require_reference_data() -> None:
    """Exit with 1 without it: a benchmark that measured nothing must not pass."""
    for folder in (SHARED / "workflows", SHARED / "benchmarks"):
        if not folder.is_dir():
            sys.exit(
                f"no reference data in {folder}: set FLOWTIME_REFERENCE_DATA to the folder "
                "that holds workflows/ and benchmarks/"
            )
