"""How Flowtime's numba functions are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from flowtime_core import dispatch, fleet, machine, ready, rules

F = TypeVar("F", bound=Callable[..., Any])


def _cache_folder() -> str:
    # numba watches only a function's own file, but builds in the callees and constants of others.
    package = Path(__file__).parent.parent
    sources = sorted([*package.glob("inference/*.py"), *package.glob("rollout/*.py")])
    sources += [Path(str(module.__file__)) for module in (dispatch, fleet, machine, ready, rules)]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(numba.config.CACHE_DIR or os.path.join(home, "flowtime"), digest[:16])


_CACHE_FOLDER = _cache_folder()


def compiled(*, allocates: bool = False, reorder_sums: bool = False) -> Callable[[F], F]:
    """A function that makes no array runs without reference counts, which cost more than its sums.

    Only the network may `reorder_sums`: times must round exactly as they do in the core.
    To compile sooner, a function whose name starts with `_` cannot be called from Python.
    """
    options = {
        "_nrt": allocates,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "nsz"} if reorder_sums else False,
        "no_cfunc_wrapper": True,
        "nogil": True,
    }

    def decorate(function: F) -> F:
        options["no_cpython_wrapper"] = function.__name__.startswith("_")
        usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE_FOLDER
        try:
            return cast(F, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # no folder can be written, so compile at each start
            return cast(F, numba.njit(**options)(function))
        finally:
            numba.config.CACHE_DIR = usual_folder

    return decorate
