"""Compiles and caches the planner, and teaches numba to read `rows.Tables`.

To numba, a `State` is a pointer to its header, and a table is a pointer and a length. The code
below turns `s.tasks[row]` into loads from those. docs/planner.md has the rules for using it.
"""

import hashlib
import logging
import operator
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import UserProvidedCacheLocator
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
    type_callable,
    unbox,
)

from flowtime_core.learning import runtimes, sizes, trend
from flowtime_planner.tables.rows import Float32s, Ints, layout_of
from flowtime_planner.tables.state import State

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)
_WORD = ir.IntType(64)
_uncompiled: list[Any] = []
# These modules have no compiled function, and none takes a constant from them.
_NOT_BUILT_IN = ("decision", "families", "loader", "mirror", "policy", "rollout")


def compiled(function: F) -> F:
    """Mark a function that only compiled code calls. It cannot use `:=`."""
    return cast(F, register_jitable(pipeline_class=_InnerCompiler, **_OPTIONS)(function))


class _InnerLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds a function that is only ever linked into entries, which are then optimised whole.

    numba would also optimise each such function with all its callees, and make machine code that
    nothing calls. That nearly doubles the time of the first start.
    """

    @property
    def codegen(self) -> "_InnerLibrary":
        return self

    def set_env(self, name: str, environment: object) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InnerCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: None, *others: Any) -> None:
        super().__init__(typing, target, _InnerLibrary(target.codegen(), "inner"), *others)


def entry(function: F, nogil: bool = True) -> F:
    """Mark a function that Python calls too. Its module must end with `compile_entries()`."""
    config = numba.config
    usual = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = str(_CACHE), f"{__name__}.CacheLocator"
    try:
        dispatcher = numba.njit(cache=True, nogil=nogil, **_OPTIONS)(function)
    except RuntimeError:  # the folder cannot be made, so compile at each start
        dispatcher = numba.njit(nogil=nogil, **_OPTIONS)(function)
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = usual
    _uncompiled.append(dispatcher)
    return cast(F, dispatcher)


def quick_entry(function: F) -> F:
    """Compile a short function that only Python calls. It skips dispatch, and keeps the GIL."""
    dispatcher: Any = entry(function, nogil=False)
    compile_entries()
    return cast(F, dispatcher.get_overload(dispatcher.signatures[0]))


def compile_entries() -> None:
    """Compile each new entry for its annotated types only, so that no request waits for numba."""
    while _uncompiled:
        dispatcher = _uncompiled.pop(0)
        if not any(_CACHE.glob(f"*/*.{dispatcher.__name__}-*.nbc")):
            _announce_compiling()
        hints = get_type_hints(dispatcher.py_func)
        signature = tuple(_NUMBA_TYPES[hints[name]] for name in hints if name != "return")
        try:
            dispatcher.compile(signature)
        except OSError:
            if not dispatcher.signatures:  # else it was compiled, and only the saving failed
                raise
        dispatcher.disable_compile()


class CacheLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Finds compiled code by the source's contents, which name the cache folder.

    numba's own locator goes by each file's path and time, so it would compile again for every
    clone or reinstall. It also passes over a folder that it cannot write, such as an image's.
    """

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return Path(py_file).parent.name

    def get_source_stamp(self) -> str:
        return _CACHE.name

    def ensure_cache_path(self) -> None:
        os.makedirs(self.get_cache_path(), exist_ok=True)


def _cache_folder() -> Path:
    # numba watches only a function's own file, but builds in the callees and constants of others.
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [source for source in sources if source.stem not in _NOT_BUILT_IN]
    learning = (runtimes.ERROR_MEMORY, runtimes.MAX_KINDS_LEARNT, trend.OWN_SHARE)
    constants = repr((_CHECKS_BOUNDS, *learning)).encode()
    constants += repr([one for one in vars(sizes).values() if type(one) in (int, float)]).encode()
    digest = hashlib.sha256(constants + b"".join(map(Path.read_bytes, sources)))
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(numba.config.CACHE_DIR or os.path.join(home, "flowtime"), digest.hexdigest()[:16])


_CACHE = _cache_folder()


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).warning(
        "Flowtime is compiling its planner. That takes about a minute, once after an install."
    )


class TableType(types.Type):  # type: ignore[misc]
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Table({item})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return "Table", (self.item,)


class _StateType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("State")


@register_model(TableType)
class _TableModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, table: TableType) -> None:
        super().__init__(manager, table, [("data", types.voidptr), ("length", types.int64)])


register_model(_StateType)(models.OpaqueModel)
_NUMBA_TYPES = {State: _StateType(), int: types.int64, float: types.float64, bool: types.boolean}
_NUMBA_TYPES |= {Float32s: types.float32[::1], Ints: types.int64[::1]}
State._numba_type_ = _NUMBA_TYPES[State]  # type: ignore[attr-defined]


@unbox(_StateType)
def _unbox_state(_: Any, state: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(state, "address")
    header = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(header)


@infer_getattr
class _StateAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _StateType

    def generic_resolve(self, _: Any, name: str) -> Any:
        _, dtype, is_table = layout_of(State)[name]
        return TableType(numba.from_dtype(dtype)) if is_table else numba.from_dtype(dtype)


@lower_getattr_generic(_StateType)
def _get_table(context: Any, builder: Any, _: Any, header: Any, name: str) -> Any:
    place, dtype, is_table = layout_of(State)[name]
    item = numba.from_dtype(dtype)

    def load(word: int, kind: Any) -> Any:
        at = cgutils.gep(builder, builder.bitcast(header, kind.as_pointer()), 2 * place + word)
        value = builder.load(at)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if not is_table:
        return load(0, context.get_value_type(item))
    return make_table(context, builder, item, load(0, cgutils.voidptr_t), load(1, _WORD))


def make_table(context: Any, builder: Any, item: Any, data: Any, length: Any) -> Any:
    table = context.get_value_type(TableType(item))(None)
    table = builder.insert_value(table, builder.bitcast(data, cgutils.voidptr_t), 0)
    return builder.insert_value(table, length, 1)


def item_pointer(context: Any, builder: Any, kind: TableType, table: Any, at: Any) -> Any:
    if _CHECKS_BOUNDS:
        outside = builder.icmp_unsigned(">=", at, builder.extract_value(table, 1))
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, (f"outside {kind}"[:120],))
    pointer = context.get_data_type(kind.item).as_pointer()
    first = builder.bitcast(builder.extract_value(table, 0), pointer)
    return builder.gep(first, [at], inbounds=True)


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    def typer(table: Any, at: Any) -> Any:
        if isinstance(table, TableType):
            return table if isinstance(at, types.SliceType) else table.item
        return None

    return typer


@type_callable(operator.setitem)
def _type_setitem(_: Any) -> Any:
    return lambda table, at, value: types.none if isinstance(table, TableType) else None


@lower_builtin(operator.getitem, TableType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    return context.unpack_value(builder, kind.item, item_pointer(context, builder, kind, *values))


@lower_builtin(operator.getitem, TableType, types.SliceType)
def _get_rest(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, start = signature.args[0], builder.extract_value(values[1], 0)
    first = item_pointer(context, builder, kind, values[0], start)
    length = builder.sub(builder.extract_value(values[0], 1), start)
    return make_table(context, builder, kind.item, first, length)


@lower_builtin(operator.setitem, TableType, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    value = context.cast(builder, values[2], signature.args[2], kind.item)
    context.pack_value(builder, kind.item, value, item_pointer(context, builder, kind, *values[:2]))
    return context.get_dummy_value()


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), generate
