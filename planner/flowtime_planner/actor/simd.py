"""The network's vector operations, as SIMD instructions. Plain loops take five times as long.

Each works on the first `width` numbers of a table of float32, or of a record of float32 fields.
Sizes must be constants, and no bounds are checked. See docs/planner.md.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flowtime_planner.tables.compiler import TableType


class _Vectors:
    """Writes instructions for vectors of one width."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder = builder
        self.type = ir.VectorType(ir.FloatType(), width)

    def load(self, pointer: Any) -> Any:
        return self.builder.load(self.builder.bitcast(pointer, self.type.as_pointer()), align=4)

    def store(self, pointer: Any, vector: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, self.type.as_pointer()), align=4)

    def add_scaled(self, total: Any, factor: Any, vector: Any) -> Any:
        builder, lanes = self.builder, ir.VectorType(ir.IntType(32), self.type.count)
        first = builder.insert_element(self.type(None), factor, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, lanes(None))
        product = builder.fmul(spread, vector, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])

    def sum(self, vector: Any) -> Any:
        builder, count = self.builder, 1 << (self.type.count - 1).bit_length()
        padded = [min(lane, self.type.count) for lane in range(count)]  # with zeros
        lanes = ir.VectorType(ir.IntType(32), count)
        vector = builder.shuffle_vector(vector, self.type(None), lanes(padded))
        while count > 1:
            count //= 2
            lanes = ir.VectorType(ir.IntType(32), count)
            low, high = (
                builder.shuffle_vector(vector, vector, lanes(list(range(first, first + count))))
                for first in (0, count)
            )
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))


def _intrinsic(write: Callable[..., Any], *kinds: Any, gives: Any = types.void) -> Any:
    """Define an intrinsic whose last argument is the width. `write` gets tables as pointers."""
    if not isinstance(kinds[-1], types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        floats = ir.FloatType().as_pointer()
        values = []
        for kind, value in zip(kinds[:-1], arguments, strict=False):
            if isinstance(kind, TableType):
                value = builder.extract_value(value, 0)
            is_number = isinstance(kind, types.Number)
            values.append(value if is_number else builder.bitcast(value, floats))
        return write(_Vectors(builder, kinds[-1].literal_value), *values)

    return gives(*kinds), generate


def _copy(_: Any, out: Any, source: Any, width: Any) -> Any:
    return _intrinsic(lambda v, out, source: v.store(out, v.load(source)), out, source, width)


def _clear(_: Any, out: Any, width: Any) -> Any:
    return _intrinsic(lambda v, out: v.store(out, v.type(None)), out, width)


def _relu(_: Any, out: Any, width: Any) -> Any:
    def write(v: _Vectors, out: Any) -> None:
        vector, zero = v.load(out), v.type(None)
        v.store(out, v.builder.select(v.builder.fcmp_ordered("<", vector, zero), zero, vector))

    return _intrinsic(write, out, width)


def _scale_add(_: Any, out: Any, factor: Any, source: Any, width: Any) -> Any:
    """`out += factor * source`"""

    def write(v: _Vectors, out: Any, factor: Any, source: Any) -> None:
        v.store(out, v.add_scaled(v.load(out), factor, v.load(source)))

    return _intrinsic(write, out, factor, source, width)


def _multiply_add(_: Any, out: Any, values: Any, matrix: Any, rows: Any, width: Any) -> Any:
    """`out += values[:rows] @ matrix`"""

    def write(v: _Vectors, out: Any, values: Any, matrix: Any, _: Any) -> None:
        total = v.load(out)
        for row in range(rows.literal_value):
            factor = v.builder.load(cgutils.gep(v.builder, values, row))
            line = v.load(cgutils.gep(v.builder, matrix, row * v.type.count))
            total = v.add_scaled(total, factor, line)
        v.store(out, total)

    return _intrinsic(write, out, values, matrix, rows, width)


def _dot(_: Any, left: Any, right: Any, width: Any) -> Any:
    def write(v: _Vectors, left: Any, right: Any) -> Any:
        return v.sum(v.builder.fmul(v.load(left), v.load(right)))

    return _intrinsic(write, left, right, width, gives=types.float32)


copy, clear, relu, scale_add, multiply_add, dot = map(
    intrinsic(prefer_literal=True), (_copy, _clear, _relu, _scale_add, _multiply_add, _dot)
)
