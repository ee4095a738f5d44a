"""What a policy is shown, and what it answers. It only proposes: the core checks the proposal."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from flowtime_core.events import Sample
from flowtime_core.fleet import Fleet, Floats
from flowtime_core.pool import Pool
from flowtime_core.records import Workflow


class Focus(Struct, frozen=True):
    """One ready task to place. The arrays follow the rows of `fleet`."""

    pool: Pool
    fleet: Fleet
    workflow: Workflow
    task: int
    runtime: float
    starts: Floats  # when each machine could start it; infinite where it may not run
    explore: bool = False  # draw a machine, if the policy can, and do not take the best


class Choice(Struct, frozen=True):
    row: int
    scores: NDArray[np.floating[Any]]  # lower is better
    rows: Sequence[int] | None  # the machines that `scores` are for, if not all
    policy: str
    model: str | None = None
    sample: Sample | None = None


class Policy(Protocol):
    def choose(self, focus: Focus) -> Choice: ...
