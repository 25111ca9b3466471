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
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from .records import Record, data_address

R = TypeVar("R", bound=Record)
Term = str | int | Callable[[Any], Any] | None
_LINE = 64  # bytes in a cache line, to which everything is aligned
_WORTH_SKIPPING = 1 << 14  # bytes that take as long to zero as a NumPy call takes
APART = 1 << 22  # bytes from which an array is allocated alone, so that it can outlive the rest
GAP = 0  # bytes to leave after each array: tests put canaries there


class _Place(int):
    """An offset in bytes: arrays lie above zero, and what has initial values below."""


class _Apart(int):
    """The number of an array that is allocated alone."""


class _Site(NamedTuple):
    """A field that is being laid out."""

    blueprint: "Blueprint"
    name: str
    kind: Any
    sizes: Any
    earlier: dict[str, Any]  # the fields so far, of its record and of those that enclose that

    def read(self, term: Term) -> Any:
        if isinstance(term, str):
            return getattr(self.sizes, term)
        return term(self.sizes) if callable(term) else term

    def record(self, kind: type[Record], term: Term) -> int:
        sizes = self.sizes if term is None else self.read(term)
        return 0 if sizes is None else self.blueprint.record(kind, sizes, self.earlier)


def array(*shape: Term, is_zeroed: bool = True) -> Any:
    """An array of its own. A term can give several axes; one that is False leaves it empty.

    Zeroing a large array that is written first would be waste.
    """

    def make(site: _Site) -> int:
        terms = [site.read(term) for term in shape]
        axes = tuple(int(n) for term in terms for n in (term if type(term) is tuple else [term]))
        dtype = get_args(site.kind)[1]
        dtype = np.dtype(site.sizes.real if dtype == "real" else dtype)
        return site.blueprint.array(axes, dtype, is_zeroed)

    return make


def constant(term: Term = None) -> Any:
    """A number, or a list of them for an array. By default, the size that has the field's name."""

    def make(site: _Site) -> Any:
        value = site.read(term or site.name)
        return site.kind(value) if site.kind in (int, float) else site.blueprint.table(value)

    return make


def part(sizes: Term = None) -> Any:
    """A record of its own, with the same sizes or with others. If those are None, so is it."""
    return lambda site: site.record(site.kind, sizes)


def parts(count: Term, sizes: Term = None) -> Any:
    """A list of such records."""
    return lambda site: site.blueprint.table(
        [site.record(get_args(site.kind)[0], sizes) for _ in range(site.read(count))]
    )


def shared(sizes: Term = None) -> Any:
    """The record that an enclosing one has under the same name; failing that, a `part`."""
    return lambda site: site.earlier.get(site.name) or site.record(site.kind, sizes)


class Blueprint:
    """Where everything lies, for one kind of record and its sizes."""

    def __init__(self, kind: type[Record], sizes: Any) -> None:
        self.size = 0
        self.arrays: dict[int, tuple[tuple[int, ...], np.dtype]] = {}  # and tables, by their place
        self.unset: list[tuple[int, int]] = []  # the start and end of what is not zeroed
        self.apart: list[tuple[tuple[int, ...], np.dtype, bool]] = []
        self._words: list[int] = []
        self.root = self.record(kind, sizes, {})
        self.unset = [(start, end) for start, end in self.unset if end - start > _WORTH_SKIPPING]
        self.template = np.array(self._words, np.int64)
        self.is_place = np.array([isinstance(word, _Place) for word in self._words], np.int64)
        self.links = [(at, word) for at, word in enumerate(self._words) if isinstance(word, _Apart)]

    @property
    def all_bytes(self) -> int:
        return self.size + sum(math.prod(shape) * dtype.itemsize for shape, dtype, _ in self.apart)

    def array(self, shape: tuple[int, ...], dtype: np.dtype, is_zeroed: bool) -> int:
        start, length = self.size, math.prod(shape) * dtype.itemsize
        if length >= APART:
            self.apart.append((shape, dtype, is_zeroed))
            return _Apart(len(self.apart) - 1)
        self.size = -(-(start + max(length + GAP, 1)) // _LINE) * _LINE
        self.arrays[start] = shape, dtype
        if not is_zeroed:
            follows = self.unset and self.unset[-1][1] == start
            self.unset.append((self.unset.pop()[0] if follows else start, self.size))
        return _Place(start)

    def table(self, values: list[Any]) -> _Place:
        """Of integers, floats or places."""
        words = [
            struct.unpack("q", struct.pack("d", v))[0] if type(v) is float else v for v in values
        ]
        self._words[:0] = words + [0] * (8 - len(words) % 8)
        self.arrays[-8 * len(self._words)] = (len(words),), np.dtype(np.int64)
        return _Place(-8 * len(self._words))

    def record(self, kind: type[Record], sizes: Any, enclosing: dict[str, Any]) -> _Place:
        fields: dict[str, Any] = {}
        for name, make in kind.declared.items():
            fields[name] = make(_Site(self, name, kind.kinds[name], sizes, enclosing | fields))
        return self.table([fields.get(name, 0) for name in kind.kinds])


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
