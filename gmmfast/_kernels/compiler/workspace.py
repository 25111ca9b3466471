"""Working memory: one allocation, laid out once for each shape of job.

A `Blueprint` lists arrays, and records that point to them and to each other. A `Workspace` is an
instance of it. Nothing else computes an offset, so a size is written in one place.
"""

import ctypes
import struct
from typing import Any, TypeVar

import numpy as np

from .records import Record

R = TypeVar("R", bound=Record)
_LINE = 64  # bytes in a cache line, to which everything is aligned
_WORTH_SKIPPING = 1 << 15  # bytes that take as long to zero as a NumPy call takes
GAP = 0  # bytes to leave after each array: tests put canaries there


class Place(int):
    """An offset in bytes: arrays lie above zero, and what has initial values below."""


class Blueprint:
    def __init__(self) -> None:
        self.size = 0
        self.arrays: list[tuple[int, int]] = []  # the start and end of each
        self._unset: list[tuple[int, int]] = []
        self._words: list[int] = []
        self._template = self._relocated = np.empty(0, np.int64)

    def array(self, size: int, dtype: str = "float64", is_zeroed: bool = True) -> Place:
        """Room for `size` elements. Zeroing a large array that is written first would be waste."""
        start, end = self.size, self.size + size * np.dtype(dtype).itemsize
        self.size = -(-(end + GAP) // _LINE) * _LINE
        self.arrays.append((start, end))
        if not is_zeroed and end - start > _WORTH_SKIPPING:
            self._unset.append((start, self.size))
        return Place(start)

    def table(self, words: list[int]) -> Place:
        """Integers or places."""
        self._words[:0] = words + [0] * (-len(words) % (_LINE // 8))
        return Place(-8 * len(self._words))

    def record(self, kind: type[Record], **values: float) -> Place:
        words: list[Any] = []
        for name, field in kind.__annotations__.items():
            value = values.pop(name, 0)
            is_float = field is float
            words.append(struct.unpack("q", struct.pack("d", value))[0] if is_float else value)
        if values:
            raise TypeError(f"{kind.__name__} has no field {next(iter(values))!r}.")
        return self.table(words)

    def build(self) -> "Workspace":
        if len(self._template) != len(self._words):
            self._relocated = np.array([isinstance(word, Place) for word in self._words], np.int64)
            self._template = np.array(self._words, np.int64)
        space, start = Workspace(self._template, self._relocated, self.size), 0
        for end, after in [*self._unset, (self.size, 0)]:
            space.memory[space.zero + start : space.zero + end], start = 0, after
        return space


class Workspace:
    def __init__(self, template: np.ndarray, relocated: np.ndarray, size: int) -> None:
        self.memory = np.empty(template.nbytes + size + _LINE, np.uint8)
        self._buffer = self.memory.data
        self._start = start = ctypes.addressof(ctypes.c_char.from_buffer(self._buffer))
        self.zero = -start % _LINE + template.nbytes  # where offsets count from
        self.base = start + self.zero
        words = self.view(-template.nbytes, template.shape, np.int64)
        np.add(np.multiply(relocated, self.base, words), template, words)

    def view(self, place: int, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
        return np.ndarray(shape, dtype, self._buffer, self.zero + place)

    def at(self, address: Any, *shape: int, dtype: type = np.float64) -> np.ndarray:
        """The array that a record's field points to."""
        return np.ndarray(shape, dtype, self._buffer, address - self._start)

    def record(self, kind: type[R], address: Any) -> R:
        return kind.from_buffer(self._buffer, address - self._start)
