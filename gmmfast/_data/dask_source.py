"""Rows in a Dask array. Each block is a task, and only its small result travels."""

import functools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar, cast

import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed

from .._kernels import threads
from .lazy import lazy
from .sources import Block, Fill, Output, Rows, Source

T = TypeVar("T")
Vector = da.Array | np.ndarray | float  # with an entry for each row, chunked in any way
_FAN_IN = 8  # results that one task merges: the tree stays shallow, and no worker holds many


def _merge_all(merge: Callable[[T, T], T], *results: T | None) -> T | None:
    present = [result for result in results if result is not None]
    return functools.reduce(merge, present) if present else None


def _reduce_block(
    function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int, block: Block
) -> T | None:
    weights = None if block.weights is None else np.ascontiguousarray(block.weights, np.float64)
    blocks = Rows(np.asarray(block.X), weights, block.extras).blocks(rows, block.first)
    with threads.limit(1):  # the scheduler owns the cores
        return _merge_all(merge, *map(function, blocks))


def _transform_block(
    function: Fill, output: Output, rows: int, names: list[str], X: np.ndarray, *extras: np.ndarray
) -> np.ndarray:
    with threads.limit(1):
        return Rows(np.asarray(X), None, dict(zip(names, extras, strict=True))).transform(
            function, output, rows
        )


class DaskRows(Source):
    def __init__(
        self,
        X: da.Array,
        weights: Vector | None,
        extras: Mapping[str, Vector],
        names: Sequence[str] | None,
    ) -> None:
        self.X = X if X.numblocks[1] == 1 else X.rechunk({1: -1})
        super().__init__(X.shape[1], X.dtype, names)
        self._weights = weights
        self._extras = extras
        self.is_weighted = weights is not None
        self.extras = {name: np.ndim(values) for name, values in extras.items()}

    @lazy
    def _sized(self) -> da.Array:
        """X with known block lengths, which lazy predictions never need."""
        return _with_lengths(self.X)

    @lazy
    def n(self) -> int:
        return int(self._sized.shape[0])

    def _aligned(self, name: str, vector: Vector) -> da.Array:
        """In the blocks of X."""
        array = _with_lengths(da.asarray(vector) if np.ndim(vector) else da.full(self.n, vector))
        if array.shape[: 1 if name in self._extras else None] != (self.n,):
            raise ValueError(f"{name} has shape {array.shape}, expected {(self.n,)}.")
        return array.rechunk((self._sized.chunks[0], *array.shape[1:]))

    def _beside(self, name: str, vector: Vector) -> list[np.ndarray]:
        return list(self._aligned(name, vector).to_delayed().ravel())

    @lazy
    def _blocks(self) -> list[Block]:
        """Of delayed arrays."""
        lengths, given = self._sized.chunks[0], self._weights
        weights = [None] * len(lengths) if given is None else self._beside("sample_weight", given)
        extras = {name: self._beside(name, vector) for name, vector in self._extras.items()}
        firsts, parts = np.cumsum([0, *lengths]).tolist(), self._sized.to_delayed().ravel()
        return [
            Block(X, weights[i], {name: each[i] for name, each in extras.items()}, firsts[i])
            for i, X in enumerate(parts)
        ]

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int) -> T:
        task = delayed(partial(_reduce_block, function, merge, rows), pure=False)
        join = delayed(partial(_merge_all, merge), pure=False)
        level = [task(block) for block in self._blocks]
        while len(level) > 1:  # a fixed tree, so that no scheduler changes the rounding
            level = [join(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        (result,) = dask.compute(level[0], optimize_graph=False)
        if result is None:
            raise ValueError(f"Found array with 0 sample(s) (shape={(0, self.d)}).")
        return result

    def transform(self, function: Fill, output: Output, rows: int) -> np.ndarray:
        axes = "iab"[: 1 + len(output.shape)]
        task = partial(_transform_block, function, output, rows, list(self._extras))
        inputs = [self._sized if self._extras else self.X, "ij"]
        for name, vector in self._extras.items():
            inputs += self._aligned(name, vector), "iyz"[: np.ndim(vector)]
        new_axes = dict(zip(axes[1:], output.shape, strict=True))
        meta = np.empty((0, *output.shape), output.dtype)
        options = {"new_axes": new_axes, "concatenate": True, "meta": meta, "token": "gmmfast"}
        return cast(np.ndarray, da.blockwise(task, axes, *inputs, **options))


def _with_lengths(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array
