"""Repeats a tiny NumPy call with little Python: machine code compares the layouts, then runs it.

That code reads the fields which NumPy's C interface fixes at the start of every array.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from lanewise._devices.cpu import jit
from lanewise._devices.cpu.codegen.llvm_text import Function, Operand, Variable, i64, module_text
from lanewise._devices.cpu.dispatch import Dispatch
from lanewise._devices.cpu.parallel.interrupts import new_status
from lanewise._devices.cpu.target import host_target
from lanewise._operator import Options

_HEAD = object.__basicsize__
_TYPE, _DATA, _RANK, _SHAPE, _STRIDES, _DTYPE = (_HEAD + 8 * k for k in (-1, 0, 1, 2, 3, 5))
_LENGTH, _ITEMS = _HEAD, tuple.__basicsize__
# The table starts with these words. Then come the floats, and each array's dtype, rank and axes.
_ARRAYS, _FLOATS, _NDARRAY, _ENTRY, _PLAN, _STOP, _STATUS, _FIRST = range(8)
_MAX_WORDS, _MAX_STEPS = 128, 50_000


class Shortcut:
    """For inputs laid out as `inputs` are, with the very same options."""

    def __init__(
        self,
        dispatch: Dispatch,
        inputs: Sequence[Any],
        allocate: Callable[[], list[Any]],
        options: Options,
        floats: Sequence[float],
    ) -> None:
        self.allocate, self.options, self.run = allocate, list(options.items()), _code()[1]
        arrays, status = [*inputs, *allocate()], new_status(False)
        assert len(arrays) + len(floats) <= _MAX_WORDS
        last = arrays[-1]
        is_usual = len(arrays) == len(inputs) + 1 and last.ndim and last.base is None
        self.only = (last.shape, last.dtype) if is_usual else None
        plan = ctypes.create_string_buffer(dispatch.plan)
        # The table holds their addresses.
        self.kept = dispatch, plan, status, [array.dtype for array in arrays]
        head = [len(arrays), len(floats), id(np.ndarray), dispatch.compiled.code.address("entry")]
        head += [ctypes.addressof(plan), dispatch.cuts[-1], ctypes.addressof(status)]
        words = [
            word
            for array, dtype in zip(arrays, self.kept[-1], strict=True)
            for word in (id(dtype), array.ndim, *array.shape, *array.strides)
        ]
        form = f"{len(head)}Q{len(floats)}d{len(words)}q"
        self.table = struct.pack(form, *head, *floats, *words)

    @staticmethod
    def suits(dispatch: Dispatch, work: int) -> bool:
        """It keeps Python's lock, so the call has to be short whatever its data."""
        words = len(dispatch.row.strides) + dispatch.shape.floats
        is_short = dispatch.shape.is_bounded and work <= _MAX_STEPS
        return is_short and words <= _MAX_WORDS and not any(dispatch.offsets)

    def attempt(self, inputs: Sequence[Any], options: Options) -> Any:
        """The call's result. None if it differs, or fails, which the long way then explains."""
        if len(options) != len(self.options):
            return None
        for name, value in self.options:
            if options.get(name, self) is not value:
                return None
        if self.only:
            result = np.empty(*self.only)
            return None if self.run(self.table, (*inputs, result)) else result
        results = self.allocate()
        if self.run(self.table, (*inputs, *results)):
            return None
        results = [array if array.ndim else array[()] for array in results]
        return results[0] if len(results) == 1 else tuple(results)


@cache
def _code() -> tuple[jit.LoadedCode, Any]:
    code = jit.load(module_text([_function()]), host_target(), jit.Vectorize.NOTHING)
    kind = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.py_object)
    return code, kind(code.address("entry"))


def _function() -> Function:
    """(table, tuple of arrays) -> 0, or 1 if they differ from the table's or an item fails"""
    f = Function("i32 @entry", ["ptr", "ptr"])
    table, given = f.parameters

    def field(element: str, thing: Operand, place: int | Operand) -> Operand:
        return f.load(element, f.offset(thing, place))

    def expect(found: Operand, wanted: Operand) -> None:
        with f.when(f.compare("ne", found, wanted)):
            f.finish(f.cast("trunc", i64(1), "i32"))

    count, floats = f.word("i64", table, _ARRAYS), f.mul(f.word("i64", table, _FLOATS), 8)
    expect(field("i64", given, _LENGTH), count)
    arguments, start = f.stack("i64", _MAX_WORDS), f.offset(table, 8 * _FIRST)
    cursor = Variable(f, f.offset(start, floats))
    with f.count(f.mul(count, 8), 8) as place:
        array, wanted = field("ptr", given, f.add(place, _ITEMS)), cursor.get()
        expect(field("i64", array, _TYPE), f.word("i64", table, _NDARRAY))
        expect(field("i64", array, _DTYPE), f.word("i64", wanted, 0))
        rank = f.cast("sext", field("i32", array, _RANK), "i64")
        expect(rank, f.word("i64", wanted, 1))
        wanted, size = f.offset(wanted, 16), f.mul(rank, 8)
        for part in (_SHAPE, _STRIDES):
            with f.count(size, 8) as axis:
                expect(field("i64", field("ptr", array, part), axis), field("i64", wanted, axis))
            wanted = f.offset(wanted, size)
        cursor.set(wanted)
        f.store(field("ptr", array, _DATA), f.offset(arguments, place))
    with f.count(floats, 8) as place:
        f.store(field("i64", start, place), f.offset(arguments, f.add(place, f.mul(count, 8))))
    plan, status = f.word("ptr", table, _PLAN), f.word("ptr", table, _STATUS)
    given_on = [arguments, plan, i64(0), f.word("i64", table, _STOP), status]
    f.close(f.call(f.word("ptr", table, _ENTRY), "i32", given_on))
    return f
