"""A run's folder: each stage's checkpoint and result, the log, and the learning curve."""

import fcntl
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from flowtime_core.errors import ConflictError, InvalidInputError, quoted
from flowtime_formats.documents.text import shown, writing
from flowtime_model.model_file import (
    Model,
    decode_model,
    encode_model,
    has_current_features,
    replace_file,
)
from flowtime_model.training.learner import State
from flowtime_model.training.stages import KINDS

FORMAT_VERSION = 2

_DIGEST = re.compile(r"[0-9a-f]{12}|\d+ given \(\w+\)")
_UNREADABLE = (OSError, SafetensorError, InvalidInputError, LookupError, TypeError, ValueError)

Row = dict[str, Any]


@dataclass
class Checkpoint:
    identity: dict[str, Any]  # the settings that a resumed stage must share
    kept: Model  # the stage's result so far
    kept_round: int = 0
    kept_cost: float | None = None
    rounds: int = 0
    finished: bool = False
    state: State = field(default_factory=dict)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.curve = path / "curve.png"
        self._log = path / "log.jsonl"
        self._writing = partial(writing, path, "use the run folder")

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / "lock").open("w")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConflictError(f"another run is using {shown(self.path)}") from None
            yield

    def stages_begun(self) -> int:
        count = 0
        while self._checkpoint(count + 1).exists():
            count += 1
        return count

    def load(self, number: int) -> Checkpoint | None:
        path = self._checkpoint(number)
        if not path.exists():
            return None
        try:
            with safe_open(path, "numpy") as file:
                facts = json.loads(file.metadata()["flowtime-checkpoint"])
            if (version := facts.pop("version")) not in (1, FORMAT_VERSION):
                raise ValueError(f"its version is {quoted(version)}, not 1 or {FORMAT_VERSION}")
            if version == 1:  # its digests were made another way, so they cannot be compared
                settings = dict(facts["identity"]).items()
                facts["identity"] = {k: v for k, v in settings if not _DIGEST.fullmatch(str(v))}
            state = safetensors.numpy.load_file(path)
            stored = state.pop("kept").tobytes()
            kept = decode_model(stored)
            # An optimiser's state fits only the inputs that it was saved with.
            return Checkpoint(
                kept=kept, state=state if has_current_features(stored) else {}, **facts
            )
        except _UNREADABLE as error:
            raise InvalidInputError(
                f"cannot read the checkpoint {shown(path)}: {error}; "
                "--restart runs that stage again"
            ) from None

    def save(self, number: int, checkpoint: Checkpoint) -> None:
        facts = {"version": FORMAT_VERSION, **vars(checkpoint)}
        kept = np.frombuffer(encode_model(facts.pop("kept")), np.uint8)
        tensors = {"kept": kept, **facts.pop("state")}
        content = safetensors.numpy.save(tensors, {"flowtime-checkpoint": json.dumps(facts)})
        self.replace(self._checkpoint(number), content)

    def save_result(self, number: int, kind: str, model: Model) -> None:
        self.replace(self.path / f"{number}-{kind}.safetensors", encode_model(model))

    def forget_after(self, number: int) -> None:
        """Remove what later stages have left, and none of the user's own files."""
        with self._writing():
            for path in self.path.glob("[0-9]*-*.safetensors"):
                stage, _, kind = path.stem.partition("-")
                if stage.isdecimal() and int(stage) > number and kind in (*KINDS, "checkpoint"):
                    path.unlink()

    def rows(self) -> list[Row]:
        """Read the log, and skip any line that was cut short when a run was killed."""
        with self._writing():
            lines = self._log.read_bytes().splitlines() if self._log.exists() else []
        rows = []
        for line in lines:
            with suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def log(self, row: Row) -> None:
        with self._writing(), self._log.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def rewind_log(self, stage: int, round: int) -> None:
        """Drop the rows of rounds that will be run again."""
        rows = [row for row in self.rows() if (row["stage"], row["round"]) <= (stage, round)]
        self.replace(self._log, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def replace(self, path: Path, content: bytes) -> None:
        with self._writing():
            replace_file(path, content)

    def _checkpoint(self, number: int) -> Path:
        return self.path / f"{number}-checkpoint.safetensors"
