"""The checked mode: the solver's routines as plain Python, on arrays that check every index.

    with checked.mode():
        GaussianMixture(3).fit(X)

`pytest --checked` runs any test so, and `--pdb` or `breakpoint()` then work inside a routine. An
array's bounds are those that its record declares, or those of the NumPy array that was lent. The
passes over rows stay compiled, and everything runs on one thread.
"""

import ctypes
import math
import operator
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import get_args, get_origin
from unittest import mock

import numpy as np

from gmmfast._kernels import elementary, products, threads
from gmmfast._kernels.compiler import Kernel, records, simd, workspace
from gmmfast._kernels.compiler.routines import ROUTINES
from gmmfast._kernels.passes import slabs
from gmmfast._kernels.threads import team

SPANS = {}  # for the address of each array, those of its start and its end
KERNELS = {}  # the plain function for each stand-in address
RUN_PASS = Kernel(slabs.run_pass)
_ENTRY, _ADDRESS = records._entry, Kernel.address


class Vector(np.ndarray):
    """Of a micro-kernel."""

    def fold(self):
        return np.asarray(self).sum()


class Pointer:
    lanes = 4

    def __init__(self, address, kind, span):
        self.address, self.kind, self.span = address, kind, span
        self.size = 4 if kind is ctypes.c_int32 else 8

    def __bool__(self):
        return bool(self.address)

    def __add__(self, offset):
        return Pointer(self.address + self.size * operator.index(offset), self.kind, self.span)

    def _at(self, index, count=1):
        start, end = self.span
        first = self.address + self.size * operator.index(index)
        if index < 0 or first < start or first + self.size * count > end:
            place = (first - start) // self.size + count - 1
            raise IndexError(f"element {place} of an array of {(end - start) // self.size}")
        return first

    def __getitem__(self, index):
        value = self.kind.from_address(self._at(index)).value
        return np.float64(value) if self.kind is ctypes.c_double else value

    def __setitem__(self, index, value):
        self.kind.from_address(self._at(index)).value = _number(value, self.kind is ctypes.c_double)

    def view(self, count, index=0):
        if count <= 0:
            return np.empty(0, self.kind)
        return np.frombuffer((self.kind * count).from_address(self._at(index, count)), self.kind)

    def load(self, index, lanes):
        return self.view(lanes, index).copy().view(Vector)

    def store(self, index, vector):
        self.view(len(vector), index)[:] = vector

    def splat(self, value, lanes):
        return np.full(lanes, float(value)).view(Vector)

    def scalar(self, value):
        return np.float64(value)


def _number(value, is_float):
    if is_float:
        return float(value)
    if isinstance(value, Pointer):
        SPANS[value.address] = value.span
        return value.address
    value = int(value) if isinstance(value, np.bool_) else operator.index(value)
    if not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit in 64 bits")
    return value


class Record:
    def __init__(self, kind, address):
        vars(self).update(_kind=kind, _address=address)

    def __index__(self):
        return self._address

    def _slot(self, name):
        kind, at = _fields(self._kind)[name]
        return kind, (ctypes.c_double if kind is float else ctypes.c_int64).from_address(
            self._address + at
        )

    def __getattr__(self, name):
        if name not in self._kind.kinds:
            raise AttributeError(name)
        kind, slot = self._slot(name)
        return _typed(kind, slot.value)

    def __setattr__(self, name, value):
        kind, slot = self._slot(name)
        slot.value = _number(value, kind is float)

    def __repr__(self):
        return f"{self._kind.__name__}({', '.join(self._kind.kinds)})"


class Records(Pointer):
    def __getitem__(self, index):
        return Record(self.kind, ctypes.c_int64.from_address(self._at(index)).value)


@cache
def _fields(kind):
    return {name: (each, 8 * at) for at, (name, each) in enumerate(kind.kinds.items())}


def _typed(kind, word):
    if kind is int or kind is records.Address:
        return word
    if kind is float:
        return np.float64(word)
    if isinstance(kind, type):
        return Record(kind, word) if word else None
    span = SPANS.get(word, (0, 0))
    if get_origin(kind) is list:
        return Records(word, get_args(kind)[0], span)
    integers = {records.Integers: ctypes.c_int64, records.Indices: ctypes.c_int32}
    return Pointer(word, integers.get(kind, ctypes.c_double), span)


def _call(address, *arguments):
    words = [_number(argument, False) for argument in arguments]
    records.enter(address, *words)


def _for_each(_team, items, _is_large, function, *given):
    for item in range(items):
        function(*given, item)


def _fill(out, count, value):
    out.view(count)[:] = value


def _add_multiple(out, source, multiple, count):
    out.view(count)[:] += source.view(count) * multiple


def _matrix(pointer, rows, columns, across, along=1):
    if min(rows, columns) <= 0:
        return np.empty((max(rows, 0), max(columns, 0)))
    flat = pointer.view((rows - 1) * across + (columns - 1) * along + 1)
    return np.lib.stride_tricks.as_strided(flat, (rows, columns), (8 * across, 8 * along))


def _add_product(c, factor, a, across, along, b, pitch, rows, columns, depth):
    left, right = _matrix(a, rows, depth, across, along), _matrix(b, depth, columns, pitch)
    _matrix(c, rows, columns, pitch)[:] += factor * (left @ right)


def _inner_with_product(c, a, b, pitch, rows, columns, depth):
    product = _matrix(a, rows, depth, pitch) @ _matrix(b, depth, columns, pitch)
    return (_matrix(c, rows, columns, pitch) * product).sum()


_PRIMITIVES = {
    id(original): plain
    for original, plain in [
        (math, SimpleNamespace(**vars(math) | {"log": np.log, "sqrt": np.sqrt, "exp": np.exp})),
        (simd.call, _call),
        (simd.wrapped, lambda x: (x + 2**63) % 2**64 - 2**63),
        (simd.bits_of, lambda x: int(np.float64(x).view(np.int64))),
        (simd.loop, range),
        (simd.in_registers, lambda count, lanes: [(0, count)]),
        (simd.Cell, lambda value: value),
        (simd.Pointer, Pointer),
        (team.for_each, _for_each),
        (slabs.run_pass, lambda job, first: _call(RUN_PASS.address(), job, first)),
        (products.add_product, _add_product),
        (products.inner_with_product, _inner_with_product),
        (elementary.fill, _fill),
        (elementary.add_multiple, _add_multiple),
        (elementary.dot, lambda a, b, count: a.view(count) @ b.view(count)),
        (elementary.exp2_above, lambda floor: np.exp2),
    ]
}
_GLOBALS = {}


def plain(function):
    """A routine's Python twin: the same code, among the twins of its module's names."""
    if function.__module__ not in _GLOBALS:
        names = _GLOBALS[function.__module__] = dict(function.__globals__)
        for name, value in function.__globals__.items():
            if id(value) in _PRIMITIVES:
                names[name] = _PRIMITIVES[id(value)]
            elif isinstance(value, FunctionType) and value in ROUTINES | simd.MICRO_KERNELS:
                names[name] = plain(value)
    return FunctionType(function.__code__, _GLOBALS[function.__module__])


def _address(kernel, *dtypes):
    is_solver = ".solver." in kernel.function.__module__ or kernel is team.share_items
    if not is_solver:
        return _ADDRESS(kernel, *dtypes)
    KERNELS[id(kernel)] = kernel.function
    return id(kernel)


def _entry(address):
    def run(_result, _exception, *words):
        function = KERNELS[address]
        kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
        with np.errstate(all="ignore"):
            plain(function)(*map(_typed, kinds, words))

    return run if address in KERNELS else _ENTRY(address)


def _noting_address(array, address=records.data_address):
    start = address(array)
    SPANS[start] = np.lib.array_utils.byte_bounds(array) if array.size else (0, 0)
    return start


def _noting_arrays(space, blueprint, build=workspace.Workspace.__init__):
    build(space, blueprint)
    for place, (shape, dtype) in space.arrays.items():
        start = space.base + place
        SPANS[start] = start, start + math.prod(shape) * dtype.itemsize
    SPANS.update({start: (start, start + each.nbytes) for start, each in space.apart.items()})


@contextmanager
def mode():
    changes = [
        (Kernel, "address", _address),
        (records, "_entry", _entry),
        (records, "data_address", _noting_address),
        (workspace.Workspace, "__init__", _noting_arrays),
        (workspace, "GAP", 8),  # so that the end of one array is never the start of the next
        (threads, "workers_for", lambda items, work: 1),
        (threads, "available", lambda: 1),
        (threads, "WORK_PER_CALL", float(sys.maxsize)),
    ]
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.enter_context(mock.patch.object(owner, name, value))
        workspace.blueprint_for.cache_clear()  # they hold the kernels' addresses
        stack.callback(workspace.blueprint_for.cache_clear)
        yield
