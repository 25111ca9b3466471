"""Rows in a Dask array. Each block is a task, and only its small result travels."""

import functools
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed

from ..._kernels import threads
from .sources import Block, Rows, Source

T = TypeVar("T")
_FAN_IN = 8


def _reduce_block(work: tuple[Any, Any, int], X: Any, weights: Any, labels: Any, first: int) -> Any:
    if not len(X):
        return None
    weights = None if weights is None else np.ascontiguousarray(weights, np.float64)
    labels = None if labels is None else np.ascontiguousarray(labels, np.int64)
    with threads.limit(1):  # the scheduler owns the cores
        return Rows(np.asarray(X), weights, labels, first=first).reduce(*work)


def _merge_all(merge: Callable[[T, T], T], *results: T | None) -> T | None:
    present = [result for result in results if result is not None]
    return functools.reduce(merge, present) if present else None


def _transform_block(work: tuple[Any, tuple[int, ...], Any, int], X: Any) -> np.ndarray:
    with threads.limit(1):
        return Rows(np.asarray(X)).transform(*work)


class DaskRows(Source):
    """`weights` and `labels` are Dask or NumPy vectors, chunked in any way."""

    def __init__(
        self, X: da.Array, weights: Any = None, labels: Any = None,
        names: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        self.X = X if X.numblocks[1] == 1 else X.rechunk({1: -1})
        super().__init__(X.shape[1], X.dtype, names)
        self.is_weighted = weights is not None
        self._vectors = {"sample_weight": weights, "init_labels": labels}

    @cached_property
    def _sized(self) -> da.Array:
        """X with known block lengths, which lazy predictions never need."""
        return _with_lengths(self.X)

    @cached_property
    def n(self) -> int:  # type: ignore[override]
        return int(self._sized.shape[0])

    @cached_property
    def _blocks(self) -> list[tuple[Any, Any, Any, int]]:
        lengths = self._sized.chunks[0]
        columns = [self._sized.to_delayed().ravel()]
        for name, vector in self._vectors.items():
            if vector is None:
                columns.append([None] * len(lengths))
                continue
            vector = _with_lengths(
                da.asarray(vector) if np.ndim(vector) else da.full(self.n, vector)
            )
            if vector.shape != (self.n,):
                raise ValueError(f"{name} has shape {vector.shape}, expected {(self.n,)}.")
            columns.append(vector.rechunk((lengths,)).to_delayed())
        return list(zip(*columns, np.cumsum([0, *lengths[:-1]]).tolist(), strict=True))

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        task = delayed(partial(_reduce_block, (function, merge, rows)), pure=False)
        join = delayed(partial(_merge_all, merge), pure=False)
        level = [task(*block) for block in self._blocks]
        while len(level) > 1:  # a fixed tree, so that no scheduler changes the rounding
            level = [join(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        (result,) = dask.compute(level[0], optimize_graph=False)
        if result is None:
            raise ValueError(f"Found array with 0 sample(s) (shape={(0, self.d)}).")
        return result

    def transform(
        self, function: Callable[[Block, np.ndarray], object], shape: tuple[int, ...], dtype: Any,
        rows: int,
    ) -> da.Array:  # fmt: skip
        axes = "iab"[: 1 + len(shape)]
        return da.blockwise(
            partial(_transform_block, (function, shape, dtype, rows)), axes, self.X, "ij",
            new_axes=dict(zip(axes[1:], shape, strict=True)), concatenate=True,
            meta=np.empty((0, *shape), dtype), token="gmmfast",
        )  # fmt: skip


def _with_lengths(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array
