"""The one allocator. `new` makes a record, and all that its fields declare, in one allocation.

A field declares itself by `array`, `constant`, `part`, `parts` or `shared`. They take *terms*,
which are read from a hashable object of sizes: the name of one of its attributes, a function of it,
or a plain value. An array or a record that declares nothing is lent by whoever uses the record.
"""

import ctypes
import math
import struct
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from .records import Record, data_address

R = TypeVar("R", bound=Record)
Term = str | int | Callable[[Any], Any] | None
_LINE = 64  # bytes in a cache line, to which everything is aligned
_WORD = np.dtype(np.int64)
_WORTH_SKIPPING = 1 << 14  # bytes that take as long to zero as a NumPy call takes
APART = 1 << 22  # bytes from which an array is allocated alone, so that it can outlive the rest
GAP = 0  # bytes to leave after each array: tests put canaries there


class _Place(int):
    """An offset in bytes: arrays lie above zero, and what has initial values below."""


class _Apart(int):
    """The number of an array that is allocated alone."""


class _Array(NamedTuple):
    form: tuple[tuple[int, ...], np.dtype]
    length: int  # in bytes
    is_zeroed: bool


class _Part(NamedTuple):
    kind: type[Record]
    sizes: Any  # None for no record
    is_shared: bool = False


def _reader(term: Term) -> Callable[[Any], Any]:
    """No term stands for the sizes themselves."""
    if isinstance(term, str):
        return attrgetter(term)
    return term if callable(term) else lambda sizes: sizes if term is None else term


# A declaration is a function of the field's name, its annotation and the sizes. It returns a
# number, an `_Array`, a `_Part`, or a list of numbers or of parts.
def array(*shape: Term, is_zeroed: bool = True) -> Any:
    """An array of its own. A term can give several axes; one that is False leaves it empty.

    Zeroing a large array that is written first would be waste.
    """
    readers = list(map(_reader, shape))

    def declared(name: str, kind: Any, sizes: Any) -> _Array:
        axes: tuple[int, ...] = ()
        for read in readers:
            lengths = read(sizes)
            axes += lengths if type(lengths) is tuple else (int(lengths),)
        element = kind.__metadata__[0]
        dtype = np.dtype(sizes.real if element == "real" else element)
        return _Array((axes, dtype), math.prod(axes) * dtype.itemsize, is_zeroed)

    return declared


def constant(term: Term = None) -> Any:
    """A number, or a list of them for an array. By default, the size that has the field's name."""
    read = _reader(term)

    def declared(name: str, kind: Any, sizes: Any) -> Any:
        value = read(sizes) if term else getattr(sizes, name)
        return kind(value) if kind is int or kind is float else list(value)

    return declared


def part(sizes: Term = None) -> Any:
    """A record of its own, with the same sizes or with others. If those are None, so is it."""
    read = _reader(sizes)
    return lambda name, kind, given: _Part(kind, read(given))


def parts(count: Term, sizes: Term = None) -> Any:
    """A list of such records."""
    read, how_many = _reader(sizes), _reader(count)
    return lambda name, kind, given: [_Part(get_args(kind)[0], read(given))] * how_many(given)


def shared(sizes: Term = None) -> Any:
    """The record that an enclosing one has under the same name; failing that, a `part`."""
    read = _reader(sizes)
    return lambda name, kind, given: _Part(kind, read(given), True)


class Blueprint:
    """Where everything lies, for one kind of record and its sizes.

    Every first fit of a shape waits for this, so each kind's terms are read once.
    """

    def __init__(self, kind: type[Record], sizes: Any) -> None:
        self.size = 0
        self.arrays: dict[int, tuple[tuple[int, ...], np.dtype]] = {}  # and tables, by their place
        self.unset: list[tuple[int, int]] = []  # the start and end of what is not zeroed
        self.apart: list[tuple[tuple[int, ...], np.dtype, bool]] = []
        self._words: list[int] = []
        self._fields: dict[tuple[type[Record], Any], list[tuple[str, Any]]] = {}
        self.root = self._record(kind, sizes, {})
        self.unset = [(start, end) for start, end in self.unset if end - start > _WORTH_SKIPPING]
        words = self._words
        self.template = np.array(words, np.int64)
        self.is_place = np.array([type(word) is _Place for word in words], np.int64)
        self.links = [(at, w) for at, w in enumerate(words) if self.apart and type(w) is _Apart]
        del self._words, self._fields

    @property
    def all_bytes(self) -> int:
        return self.size + sum(math.prod(shape) * dtype.itemsize for shape, dtype, _ in self.apart)

    def _array(self, wanted: _Array) -> int:
        form, length, is_zeroed = wanted
        if length >= APART:
            self.apart.append((*form, is_zeroed))
            return _Apart(len(self.apart) - 1)
        start = self.size
        self.size += -(-(length + GAP or 1) // _LINE) * _LINE
        self.arrays[start] = form
        if not is_zeroed:
            follows = self.unset and self.unset[-1][1] == start
            self.unset.append((self.unset.pop()[0] if follows else start, self.size))
        return _Place(start)

    def _table(self, values: list[tuple[str, Any]], known: dict[str, int]) -> _Place:
        """A word for each value. `known` has the records so far, here and around."""
        words = []
        for name, value in values:
            kind = type(value)
            if kind is _Array:
                value = self._array(value)
            elif kind is _Part:
                found = value.is_shared and known.get(name)
                value = known[name] = found or self._record(value.kind, value.sizes, known)
            elif kind is list:
                value = self._table([("", each) for each in value], known)
            elif kind is float:
                value = struct.unpack("q", struct.pack("d", value))[0]
            words.append(value)
        self._words[:0] = words + [0] * (8 - len(words) % 8)
        self.arrays[-8 * len(self._words)] = (len(words),), _WORD
        return _Place(-8 * len(self._words))

    def _record(self, kind: type[Record], sizes: Any, enclosing: dict[str, int]) -> int:
        if sizes is None:
            return 0
        if (fields := self._fields.get((kind, sizes))) is None:
            declared = kind.declared
            fields = self._fields[kind, sizes] = [
                (name, declared[name](name, field, sizes) if name in declared else 0)
                for name, field in kind.kinds.items()
            ]
        return self._table(fields, dict(enclosing))


def aligned(shape: tuple[int, ...], dtype: np.dtype, is_zeroed: bool) -> np.ndarray:
    memory = (np.zeros if is_zeroed else np.empty)(
        math.prod(shape) * dtype.itemsize + _LINE, np.uint8
    )
    return np.ndarray(shape, dtype, memory, -data_address(memory) % _LINE)


def taken(view: np.ndarray) -> np.ndarray:
    """An array of a workspace that is done with, to keep without keeping the workspace."""
    return view if view.nbytes >= APART else view.copy()


class Workspace:
    """An instance of a blueprint. Its records keep it alive, and it keeps what was lent to them."""

    def __init__(self, blueprint: Blueprint) -> None:
        below = blueprint.template.nbytes
        self.memory = np.empty(below + blueprint.size + _LINE, np.uint8)
        self.arrays = blueprint.arrays
        self.lent: dict[tuple[int, str], Any] = {}
        self.zero = zero = -data_address(self.memory) % _LINE + below  # where places count from
        self.base = data_address(self.memory) + zero
        words = self.memory[zero - below : zero].view(np.int64)
        np.add(np.multiply(blueprint.is_place, self.base, words), blueprint.template, words)
        start = 0
        for end, after in [*blueprint.unset, (blueprint.size, 0)]:
            self.memory[zero + start : zero + end] = 0
            start = after
        self.apart: dict[int, np.ndarray] = {}
        for at, number in blueprint.links:
            alone = aligned(*blueprint.apart[number])
            words[at] = data_address(alone)
            self.apart[data_address(alone)] = alone

    def record(self, kind: type[R], address: int) -> R:
        """A view of the one there, or the one that was lent."""
        if self.base - self.zero <= address < self.base:
            record = kind.from_address(address)
            record.space = self
            return record
        lent = (each for each in self.lent.values() if isinstance(each, kind))
        return next(each for each in lent if ctypes.addressof(each) == address)

    def array(self, kind: Any, address: int) -> np.ndarray:
        """Likewise."""
        if found := self.arrays.get(place := address - self.base):
            return np.ndarray(found[0], found[1], self.memory, self.zero + place)
        lent = [each for each in self.lent.values() if isinstance(each, np.ndarray)]
        return (self.apart | {data_address(each): each for each in lent})[address]

    def records(self, kind: Any, address: int) -> list[Any]:
        return [self.record(get_args(kind)[0], each) for each in self.array(kind, address).tolist()]


blueprint_for = lru_cache(maxsize=2048)(Blueprint)


def new(kind: type[R], sizes: Any) -> R:
    blueprint = blueprint_for(kind, sizes)
    space = Workspace(blueprint)
    return space.record(kind, space.base + blueprint.root)
