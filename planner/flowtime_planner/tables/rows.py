"""Tables of records in numpy arrays, laid out so that compiled code can find them by name.

numba unpacks and reference-counts every array at each call, which is slow with dozens of tables. So
one header lists each table's address and length, and compiled code is passed only the header.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, Generic, Protocol, Self, TypeVar, cast, get_args, get_type_hints, overload

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

Floats = NDArray[np.float64]
Float32s = NDArray[np.float32]
Ints = NDArray[np.int64]


class Row:
    """A record, whose fields are its annotations."""


class Table(Protocol, Generic[T]):
    """What compiled code may do with a table. It does not check bounds or count from the end."""

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, start: slice) -> "Table[T]": ...
    def __setitem__(self, at: int, value: T) -> None: ...


@cache
def dtype_of(kind: type) -> np.dtype[Any]:
    if not issubclass(kind, Row):
        return np.dtype(kind)
    fields = np.dtype([(name, of) for name, of in get_type_hints(kind).items()], align=True)
    if hidden := [name for name in fields.names or () if hasattr(np.record, name)]:
        raise TypeError(f"numpy's own attributes would hide {kind.__name__}'s fields {hidden}")
    return np.dtype((np.record, fields), align=True)


@cache
def layout_of(tables: type) -> dict[str, tuple[int, np.dtype[Any], bool]]:
    """Map each annotation to its index in the header, its dtype, and whether it is a table."""
    return {
        name: (place, dtype_of((get_args(kind) or [kind])[0]), bool(get_args(kind)))
        for place, (name, kind) in enumerate(get_type_hints(tables).items())
    }


class Tables:
    """A subclass annotates each of its tables as `Table[...]`, and a single record as its `Row`.

    Only Python makes a table longer, and never during a compiled call.
    """

    def __init__(self, arrays: Iterable[tuple[str, NDArray[Any]]] | None = None) -> None:
        self._layout = layout_of(cast(type, type(self)))
        self._header = np.zeros((len(self._layout), 2), np.int64)
        self.address = self._header.ctypes.data
        self.arrays: dict[str, NDArray[Any]] = {}
        self._bytes: dict[str, NDArray[np.uint8]] = {}
        if arrays is None:
            arrays = ((name, np.zeros(1, dtype)) for name, (_, dtype, _) in self._layout.items())
        for name, array in arrays:
            self.attach(name, array)

    def attach(self, name: str, array: NDArray[Any]) -> None:
        """Use this array as a table, without copying it."""
        place, dtype, is_table = self._layout[name]
        if array.dtype != dtype or not array.flags.c_contiguous:
            raise TypeError(f"the table {name} must be a contiguous array of {dtype}")
        self._header[place] = array.ctypes.data, len(array)
        self.arrays[name] = array
        self._bytes.pop(name, None)
        setattr(self, name, array if is_table else array[0])

    def reserve(self, name: str, length: int) -> NDArray[Any]:
        """Grow the table to at least this length, and return it. New rows are zeros."""
        old = self.arrays[name]
        if len(old) < length:
            new = np.zeros(max(length, 2 * len(old)), old.dtype)
            new.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
            self.attach(name, new)
        return self.arrays[name]

    def copy(self, shared: frozenset[str] = frozenset()) -> Self:
        return type(self)(
            (name, array if name in shared else array.view(np.uint8).copy().view(array.dtype))
            for name, array in self.arrays.items()
        )

    def become(self, original: Self) -> None:
        """Overwrite this copy with its original, which is much quicker than a new copy."""
        for name, array in original.arrays.items():
            if len(array) != len(self.arrays[name]):
                self.attach(name, np.zeros(len(array), array.dtype))
            if array is not self.arrays[name]:
                self._bytes_of(name)[:] = original._bytes_of(name)

    def _bytes_of(self, name: str) -> NDArray[np.uint8]:
        if name not in self._bytes:
            self._bytes[name] = self.arrays[name].view(np.uint8)
        return self._bytes[name]

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("tables hold addresses, so they cannot be sent to another process")
