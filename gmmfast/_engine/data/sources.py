"""Data sources: rows in blocks, behind `reduce`, `map`, `take` and `transform`."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._kernels.sweep import is_readable
from ..._kernels.threads import WORK_PER_CALL

T = TypeVar("T")
_BLOCK_ELEMENTS = 1 << 22
_COPIED_ELEMENTS = 1 << 20  # of a block that has to be read or converted


class Block(NamedTuple):
    X: np.ndarray  # (n, d) with n > 0, in a dtype that the kernels read
    weights: np.ndarray | None  # (n,) float64
    labels: np.ndarray | None  # (n,) int64
    first: int  # the number of its first row in the source


class Survey(NamedTuple):
    """What one look at every value finds."""

    rows: int  # of positive weight
    weight: float
    typical: float  # sum of w^2 over sum of w: the weight of a row drawn by weight
    has_gaps: bool
    observed: np.ndarray | bool  # by column: whether some row of positive weight has a value

    def merge(self, other: "Survey") -> "Survey":
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        return Survey(
            self.rows + other.rows, weight, (1 - share) * self.typical + share * other.typical,
            self.has_gaps or other.has_gaps, self.observed | other.observed,
        )  # fmt: skip


def column_name(column: int, names: Sequence[str] | None) -> str:
    return f"column {column}" if names is None else f"column {names[column]!r}"


def check_values(X: np.ndarray, names: Sequence[str] | None) -> bool:
    """Refuse infinite values, naming the column; return whether there is a NaN."""
    if X.dtype.kind != "f":
        return False
    with np.errstate(all="ignore"):
        if math.isfinite(np.einsum("ij->", X)):  # several times faster than `sum`
            return False
    if (infinite := np.isinf(X)).any():
        column = column_name(int(infinite.any(0).argmax()), names)
        raise ValueError(f"Input X contains infinity in {column}.")
    return bool(np.isnan(X).any())


def _survey(names: Sequence[str] | None, block: Block) -> Survey:
    X, weights = block.X, block.weights
    rows, weight, typical = len(X), float(len(X)), 1.0
    if weights is not None:
        rows, weight = int(np.count_nonzero(weights)), float(weights.sum())
        if not (weights.min() >= 0 and math.isfinite(weight)):
            raise ValueError("sample_weight must be finite and not negative.")
        typical = float(np.einsum("i,i->", weights / weight, weights)) if rows else 0.0
    if not check_values(X, names):
        return Survey(rows, weight, typical, False, rows > 0)
    gaps = np.isnan(X if weights is None else X[weights > 0])
    return Survey(rows, weight, typical, bool(gaps.any()), ~gaps.all(0))


def readable(X: Any) -> np.ndarray:
    """Rows as an array that the kernels read, copied only if they must be."""
    X = np.asarray(X)
    if X.dtype == bool:
        return X.view(np.uint8)
    return X if is_readable(X) else X.astype(np.float32 if X.dtype.char == "f" else np.float64)


def weights_of(rows: "Block | Rows") -> np.ndarray:
    """Each row's weight: ones if there are none."""
    return np.ones(len(rows.X)) if rows.weights is None else rows.weights


def rows_for(row_work: float) -> int:
    """Rows that one kernel call may take at `row_work` multiply-adds each."""
    return max(64, int(WORK_PER_CALL / row_work))


class Source(ABC):
    """Rows with optional weights and labels. Functions of blocks must be picklable."""

    n: int
    is_weighted: bool

    def __init__(self, d: int, dtype: np.dtype, names: Sequence[str] | None) -> None:
        self.d, self.dtype, self.names = d, dtype, names  # the columns' names are for errors
        self.is_single = dtype.char == "f"
        self.memo: dict[str, Any] = {}  # facts about these rows, computed once

    @abstractmethod
    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        """Merge, in a fixed order, the results on blocks of at most `rows` rows."""

    @abstractmethod
    def transform(
        self, function: Callable[[Block, np.ndarray], object], shape: tuple[int, ...], dtype: Any,
        rows: int,
    ) -> Any:  # fmt: skip
        """An array of shape (n, *shape), which ``function(block, out)`` fills block by block."""

    def map(self, function: Callable[[Block], T], rows: int = _BLOCK_ELEMENTS) -> list[T]:
        """The result, which should be small, on each block in order."""
        return self.reduce(partial(_listed, function), list.__add__, rows)

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Some rows, as float64."""
        wanted, places = np.unique(indices, return_inverse=True)
        return np.concatenate(self.map(partial(_take, wanted)), dtype=float)[places]

    @property
    def survey(self) -> Survey:
        """Reads and checks every value, once."""
        if "survey" not in self.memo:  # not cached_property, whose lock a fork can leave held
            survey = self.reduce(partial(_survey, self.names), Survey.merge, _BLOCK_ELEMENTS)
            if survey.rows == 0:
                raise ValueError("Sample weights must contain at least one non-zero number.")
            self.memo["survey"] = survey
        return self.memo["survey"]

    @property
    def size(self) -> float:
        """The number of observations: the total weight, but at least the number of rows."""
        return max(self.survey.weight, self.survey.rows)


def _listed(function: Callable[[Block], T], block: Block) -> list[T]:
    return [function(block)]


def _take(wanted: np.ndarray, block: Block) -> np.ndarray:
    start, stop = np.searchsorted(wanted, [block.first, block.first + len(block.X)])
    return block.X[wanted[start:stop] - block.first]


class Rows(Source):
    """Anything that slices into NumPy rows: an array, a memory map, a Zarr or HDF5 array."""

    def __init__(
        self, X: Any, weights: np.ndarray | None = None, labels: np.ndarray | None = None,
        names: Sequence[str] | None = None, first: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(X.shape[1], np.dtype(X.dtype), names)
        self.X, self.weights, self.labels, self.first, self.n = (
            X,
            weights,
            labels,
            first,
            X.shape[0],
        )
        self.is_weighted = weights is not None
        in_place = isinstance(X, np.ndarray) and is_readable(X)
        self._most_rows = max(64, (_BLOCK_ELEMENTS if in_place else _COPIED_ELEMENTS) // self.d)
        # A file's own chunks are read whole, and once, so long as that takes bounded memory.
        chunk = (getattr(X, "chunks", None) or [1])[0]
        if chunk * self.d <= 8 * _BLOCK_ELEMENTS:
            self._most_rows = max(self._most_rows // chunk, 1) * chunk
        is_one = in_place and 0 < self.n <= self._most_rows
        self._whole = Block(np.asarray(X), weights, labels, first) if is_one else None

    def blocks(self, rows: int) -> Iterator[Block]:
        for start in range(0, self.n, self._most_rows):
            X = readable(self.X[start : start + self._most_rows])
            parts = -(-len(X) // rows)
            for part in range(parts):
                a, b = part * len(X) // parts, (part + 1) * len(X) // parts
                weights, labels = (
                    None if v is None else v[start + a : start + b]
                    for v in (self.weights, self.labels)
                )
                yield Block(X[a:b], weights, labels, self.first + start + a)

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        if self._whole and self.n <= rows:
            return function(self._whole)
        return functools.reduce(merge, map(function, self.blocks(rows)))

    def transform(
        self, function: Callable[[Block, np.ndarray], object], shape: tuple[int, ...], dtype: Any,
        rows: int,
    ) -> np.ndarray:  # fmt: skip
        out = np.empty((self.n, *shape), dtype)
        for block in self.blocks(rows):
            start = block.first - self.first
            function(block, out[start : start + len(block.X)])
        return out


class Filled(Source):
    """Another source with a value for each column in place of its gaps. Only starts use it."""

    def __init__(self, source: Source, values: np.ndarray) -> None:
        super().__init__(source.d, source.dtype, source.names)
        self.source, self.values, self.n = source, values, source.n
        self.is_weighted = source.is_weighted

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        rows = min(rows, max(64, _COPIED_ELEMENTS // self.d))
        return self.source.reduce(partial(_on_filled, function, self.values), merge, rows)

    def transform(
        self, function: Callable[[Block, np.ndarray], object], shape: tuple[int, ...], dtype: Any,
        rows: int,
    ) -> Any:  # fmt: skip
        return self.source.transform(partial(_on_filled, function, self.values), shape, dtype, rows)


class Scaled(Source):
    """Another source with its weights divided by a unit."""

    def __init__(self, source: Source, unit: float) -> None:
        super().__init__(source.d, source.dtype, source.names)
        self.source, self.unit, self.n, self.is_weighted = source, unit, source.n, True
        survey = source.survey
        self.memo["survey"] = survey._replace(
            weight=survey.weight / unit, typical=survey.typical / unit
        )

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        return self.source.reduce(partial(_on_scaled, function, self.unit), merge, rows)

    def transform(
        self, function: Callable[[Block, np.ndarray], object], shape: tuple[int, ...], dtype: Any,
        rows: int,
    ) -> Any:  # fmt: skip
        return self.source.transform(function, shape, dtype, rows)


def _on_scaled(function: Callable[[Block], T], unit: float, block: Block) -> T:
    return function(block._replace(weights=weights_of(block) / unit))


def row_weight(typical: float) -> float:
    """The weight that counts as one row.

    Weights are counts. But those whose squares sum to less than they do cannot be, and they stand
    for (sum of w)^2 / sum of w^2 rows: Kish's effective sample size.
    """
    return typical if typical < 1 - 1e-9 else 1.0


def counted(data: Source) -> Source:
    """The source, with weights that are numbers of rows."""
    if not data.is_weighted or (unit := row_weight(data.survey.typical)) == 1:
        return data
    if isinstance(data, Rows):
        return Rows(data.X, weights_of(data) / unit, data.labels, data.names)
    return Scaled(data, unit)


def _on_filled(function: Callable[..., T], values: np.ndarray, block: Block, *out: Any) -> T:
    return function(block._replace(X=np.where(np.isnan(block.X), values, block.X)), *out)
