"""Data sources: rows in blocks, behind `reduce`, `map`, `take` and `transform`."""

import functools
import math
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np

from .lazy import lazy

T = TypeVar("T")
Extras = Mapping[str, np.ndarray]  # named arrays with an entry for each row
NO_EXTRAS: Extras = {}
# The extras: a partition to start from; each row's known component, or -1; measurement errors.
INIT_LABELS, LABELS, ERRORS = "init_labels", "labels", "error_covariances"
_BLOCK_ELEMENTS = 1 << 22  # 32 MiB: enough to keep many cores busy
_COPIED_ELEMENTS = 1 << 20  # of a block that has to be read or converted


class Sliceable(Protocol):
    """An array, a memory map, or a Zarr or HDF5 array."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class Block(NamedTuple):
    X: np.ndarray  # (n, d) with n > 0, in a dtype that the kernels read
    weights: np.ndarray | None = None  # (n,) float64
    extras: Extras = NO_EXTRAS  # slicing, sampling and Dask carry them, and do not look inside
    first: int = 0  # the number of its first row in the source

    def rows(self, index: slice | np.ndarray) -> "Block":
        weights = None if self.weights is None else self.weights[index]
        extras = {name: values[index] for name, values in self.extras.items()}
        return Block(self.X[index], weights, extras, self.first)

    def counts(self) -> np.ndarray:
        """Each row's weight: ones if there are none."""
        return np.ones(len(self.X)) if self.weights is None else self.weights


class Output(NamedTuple):
    """What each row gets."""

    shape: tuple[int, ...]
    dtype: str


Fill = Callable[[Block, np.ndarray], object]


class Survey(NamedTuple):
    """What one look at every value finds."""

    rows: int  # of positive weight
    weight: float
    typical: float  # sum of w^2 over sum of w: the weight of a row drawn by weight
    has_gaps: bool
    observed: np.ndarray | bool  # by column: whether some row of positive weight has a value
    empty: float = 0.0  # the weight of the rows that have no value

    @property
    def evidence(self) -> float:
        """A criterion's n."""
        return self.weight - self.empty

    def merge(self, other: "Survey") -> "Survey":
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        return Survey(
            self.rows + other.rows,
            weight,
            (1 - share) * self.typical + share * other.typical,
            self.has_gaps or other.has_gaps,
            self.observed | other.observed,
            self.empty + other.empty,
        )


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
    rows = len(X)
    weight = float(len(X))
    typical = 1.0
    if weights is not None:
        rows, weight = int(np.count_nonzero(weights)), float(weights.sum())
        if not (weights.min() >= 0 and math.isfinite(weight)):
            raise ValueError("sample_weight must be finite and not negative.")
        typical = float(np.einsum("i,i->", weights / weight, weights)) if rows else 0.0
    if not check_values(X, names):
        return Survey(rows, weight, typical, False, rows > 0)
    gaps = np.isnan(X if weights is None else X[weights > 0])
    present = None if weights is None else weights[weights > 0]
    empty = float(np.sum(gaps.all(1) * (1 if present is None else present)))
    return Survey(rows, weight, typical, bool(gaps.any()), ~gaps.all(0), empty)


def is_readable(X: np.ndarray) -> bool:
    """Return whether the kernels take this array as it is."""
    dtype = X.dtype
    return (dtype.char in "fd" or dtype.kind in "iu") and dtype.isnative and X.flags.aligned


def readable(X: np.ndarray) -> np.ndarray:
    """Rows as an array that the kernels read, copied only if they must be."""
    X = np.asarray(X)
    if X.dtype == bool:
        return X.view(np.uint8)
    return X if is_readable(X) else X.astype(np.float32 if X.dtype.char == "f" else np.float64)


def _is_in_memory(X: object) -> bool:
    """Whether it is an array whose rows can be read in any order: not a view of a mapped file."""
    if type(X) is not np.ndarray:
        return False
    while isinstance(X, np.ndarray):
        X = X.base
    return not isinstance(X, mmap.mmap)


def _chunk_rows(X: object) -> int:
    """Of a file; or one, if it has no chunks, or Zarr's rectilinear ones."""
    try:
        return int((getattr(X, "chunks", None) or [1])[0])
    except NotImplementedError:
        return 1


class Source(ABC):
    """Rows with optional weights and extras. Functions of blocks must be picklable."""

    n: int
    is_weighted: bool
    extras: Mapping[str, int]  # the number of axes of each
    is_ordered = False  # its blocks are visited in order, in this process
    block: Block | None = None  # all of it, if the kernels can read it in place and in any order

    def __init__(self, d: int, dtype: np.dtype, names: Sequence[str] | None) -> None:
        self.d, self.dtype, self.names = d, dtype, names  # the columns' names are for errors
        self.is_single = dtype.char == "f"

    @abstractmethod
    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        """Merge, in a fixed order, the results on blocks of at most `rows` rows."""

    @abstractmethod
    def transform(self, function: Fill, output: Output, rows: int) -> np.ndarray:
        """An array, perhaps lazy, that ``function(block, out)`` fills block by block."""

    def map(self, function: Callable[[Block], T], rows: int = _BLOCK_ELEMENTS) -> list[T]:
        """The result, which should be small, on each block in order."""
        return self.reduce(partial(_listed, function), list.__add__, rows)

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Some rows, as float64."""
        wanted, places = np.unique(indices, return_inverse=True)
        return np.concatenate(self.map(partial(_take, wanted)), dtype=float)[places]

    @lazy
    def survey(self) -> Survey:
        """Reads and checks every value, once."""
        survey = self.reduce(partial(_survey, self.names), Survey.merge, _BLOCK_ELEMENTS)
        if survey.rows == 0:
            raise ValueError("Sample weights must contain at least one non-zero number.")
        return survey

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
    """Rows in this process's memory or files."""

    is_ordered = True

    def __init__(
        self,
        X: Sliceable,
        weights: np.ndarray | None = None,
        extras: Extras = NO_EXTRAS,
        names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(X.shape[1], np.dtype(X.dtype), names)
        self.n = X.shape[0]
        self.is_weighted = weights is not None
        self.extras = {name: values.ndim for name, values in extras.items()}
        self.whole = Block(cast(np.ndarray, X), weights, extras)
        self.X, self.weights = self.whole.X, weights
        in_place = isinstance(X, np.ndarray) and is_readable(X)
        self._most_rows = max(64, (_BLOCK_ELEMENTS if in_place else _COPIED_ELEMENTS) // self.d)
        # A file's own chunks are read whole, and once, so long as that takes bounded memory.
        chunk = _chunk_rows(X)
        if chunk * self.d <= 8 * _BLOCK_ELEMENTS:
            self._most_rows = max(self._most_rows // chunk, 1) * chunk
        if in_place and self.n and _is_in_memory(X):
            self.block = self.whole

    def _is_one_block(self, rows: int) -> bool:
        return self.block is not None and self.n <= min(rows, self._most_rows)

    def blocks(self, rows: int, first: int = 0) -> Iterator[Block]:
        """Numbered from `first`."""
        for start in range(0, self.n, self._most_rows):
            read = self.whole.rows(slice(start, start + self._most_rows))
            read, n = read._replace(X=readable(read.X)), len(read.X)
            parts = -(-n // rows)
            for part in range(parts):
                a, b = part * n // parts, (part + 1) * n // parts
                yield read.rows(slice(a, b))._replace(first=first + start + a)

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        if self._is_one_block(rows):
            return function(self.whole)
        return functools.reduce(merge, map(function, self.blocks(rows)))

    def transform(self, function: Fill, output: Output, rows: int) -> np.ndarray:
        out = np.empty((self.n, *output.shape), output.dtype)
        for block in [self.whole] if self._is_one_block(rows) else self.blocks(rows):
            function(block, out[block.first : block.first + len(block.X)])
        return out


class Changed(Source):
    """Another source, with a change made to each block."""

    def __init__(self, source: Source, change: Callable[[Block], Block]) -> None:
        super().__init__(source.d, source.dtype, source.names)
        self.source, self.change, self.n = source, change, source.n
        self.is_weighted, self.is_ordered = source.is_weighted, source.is_ordered
        self.extras = source.extras

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        rows = min(rows, max(64, _COPIED_ELEMENTS // self.d))
        return self.source.reduce(partial(_on_changed, function, self.change), merge, rows)

    def transform(self, function: Fill, output: Output, rows: int) -> np.ndarray:
        return self.source.transform(partial(_on_changed, function, self.change), output, rows)


def _on_changed(
    function: Callable[..., T], change: Callable[[Block], Block], block: Block, *out: np.ndarray
) -> T:
    return function(change(block), *out)


def _filled(values: np.ndarray, block: Block) -> Block:
    return block._replace(X=np.where(np.isnan(block.X), values, block.X))


def filled(source: Source, values: np.ndarray) -> Source:
    """With a value for each column in place of its gaps."""
    return Changed(source, partial(_filled, values))


def _with_extra(name: str, function: Fill, output: Output, block: Block) -> Block:
    values = np.empty((len(block.X), *output.shape), output.dtype)
    function(block, values)
    return block._replace(extras={name: values})


def with_extra(source: Source, name: str, function: Fill, output: Output) -> Source:
    """With one extra, which is computed from the rows as `Source.transform` would."""
    if not (isinstance(source, Rows) and source.block):
        return Changed(source, partial(_with_extra, name, function, output))
    values = source.transform(function, output, max(64, _COPIED_ELEMENTS // source.d))
    rows = Rows(source.X, source.weights, {name: values}, source.names)
    rows.survey = source.survey
    return rows


def _bare(block: Block) -> Block:
    return block._replace(extras=NO_EXTRAS)


def bare(source: Source) -> Source:
    """Without its extras."""
    if isinstance(source, Rows):
        return Rows(source.X, source.weights, names=source.names)
    changed = Changed(source, _bare)
    changed.extras = {}
    return changed


def _divided(unit: float, block: Block) -> Block:
    return block._replace(weights=block.counts() / unit)


def row_weight(typical: float) -> float:
    """The weight that counts as one row.

    Weights are counts. But those whose squares sum to less than they do cannot be, and they stand
    for (sum of w)^2 / sum of w^2 rows: Kish's effective sample size.
    """
    return typical if typical < 1 - 1e-9 else 1.0


def counted(source: Source) -> Source:
    """With weights that are numbers of rows."""
    if not source.is_weighted or (unit := row_weight(source.survey.typical)) == 1:
        return source
    if isinstance(source, Rows):
        return Rows(source.X, source.whole.counts() / unit, source.whole.extras, source.names)
    return Changed(source, partial(_divided, unit))
