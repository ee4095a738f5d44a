"""What a pool's trainer keeps through a restart. Reading it needs neither torch nor numba."""

from collections.abc import Mapping
from typing import TypeVar

import safetensors.numpy
from msgspec import DecodeError, Struct, msgpack
from safetensors import SafetensorError

from flowtime_core.storage.codec import UnreadableDataError
from flowtime_planner.tables.rows import Float32s

FORMAT_VERSION = 1

T = TypeVar("T")

_HEADER = bytes([FORMAT_VERSION, 1])  # the second was the version of the features


class Progress(Struct):
    """The trainer's counters. They are stored, so a new field needs a default."""

    rival: str = ""  # the active version, from which the candidate comes and which it must beat
    temperature: float = 1.0  # the candidate's
    round_began_at: int = 0  # the pool's decisions when the latest round began
    windows_left: int = 0
    runs: int = 0  # that PPO has played, so that the next is another
    generations_left: int | None = None  # None between rounds
    verdicts: int = 0
    rejections: int = 0  # since the rival became active, or the traffic changed
    change_seen_at: int = 0  # the number of the latest workflow when a change was last found
    is_review_due: bool = False


def encode_state(progress: Progress, arrays: Mapping[str, Float32s]) -> bytes:
    return _HEADER + msgpack.encode((progress, safetensors.numpy.save(dict(arrays))))


def decode_state(data: bytes) -> tuple[Progress, dict[str, Float32s]]:
    if not data.startswith(_HEADER):
        raise UnreadableDataError("the trainer's state is from another release")
    try:
        progress, arrays = msgpack.decode(data[len(_HEADER) :], type=tuple[Progress, bytes])
        return progress, safetensors.numpy.load(arrays)
    except (DecodeError, SafetensorError) as error:
        raise UnreadableDataError(f"the trainer's state is damaged: {error}") from None


def with_prefix(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": value for name, value in named.items()}


def strip_prefix(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """Undoes `with_prefix`, and leaves out the other names."""
    start = f"{prefix}."
    return {name[len(start) :]: value for name, value in named.items() if name.startswith(start)}
