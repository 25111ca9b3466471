"""Working memory: one allocation, laid out once for each shape of job.

A `Blueprint` lists arrays, and records that point to them and to each other. A `Workspace` is an
instance of it. Nothing else computes an offset, so a size is written in one place.
"""

import ctypes
import math
import struct
from typing import Any, TypeVar

import numpy as np

from .records import Record

R = TypeVar("R", bound=Record)
_LINE = 64  # bytes in a cache line, to which everything is aligned
GAP = 0  # bytes to leave after each array: tests put canaries there


class Place(int):
    """An offset in bytes: arrays lie above zero, and what has initial values below."""


class Blueprint:
    def __init__(self) -> None:
        self.size = 0
        self.arrays: list[tuple[int, int]] = []  # the start and end of each
        self._words: list[int] = []
        self._template = self._relocated = np.empty(0, np.int64)

    def array(self, size: int, dtype: str = "float64") -> Place:
        """Room for `size` elements, which start as zeros."""
        start, end = self.size, self.size + size * np.dtype(dtype).itemsize
        self.size = -(-(end + GAP) // _LINE) * _LINE
        self.arrays.append((start, end))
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
        return Workspace(self._template, self._relocated, self.size)


class Workspace:
    def __init__(self, template: np.ndarray, relocated: np.ndarray, size: int) -> None:
        self.memory = np.zeros(template.nbytes + size + _LINE, np.uint8)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory.data))
        self.zero = -start % _LINE + template.nbytes  # where offsets count from
        self.base = start + self.zero
        self.view(-template.nbytes, template.shape, np.int64)[:] = template + relocated * self.base

    def view(self, place: int, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
        return np.ndarray(shape, dtype, self.memory.data, self.zero + place)

    def at(self, address: int, *shape: int) -> np.ndarray:
        """The doubles that a record's field points to."""
        assert 0 <= address - self.base <= len(self.memory) - self.zero - 8 * math.prod(shape)
        return self.view(address - self.base, shape)

    def record(self, kind: type[R], place: int) -> R:
        return kind.from_buffer(self.memory.data, self.zero + place)
