"""Bounded samples of a source's rows, drawn across all its blocks."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from .sources import Block, Rows, Source

_BLOCK_ROWS = 1 << 18
Boost = Callable[[Block], np.ndarray]


def _present(block: Block) -> tuple[np.ndarray, np.ndarray]:
    if block.weights is None:
        return block.X, np.ones(len(block.X))
    return block.X[block.weights > 0], block.weights[block.weights > 0]


def _draw(rate: float, seed: int, boost: Boost | None, block: Block) -> tuple[np.ndarray, ...]:
    """One row from each stretch of weight 1 / rate, so that a weight acts as repeats do."""
    n, boosts = len(block.X), None if boost is None else boost(block)
    weights = block.weights
    if boosts is not None:
        weights = boosts if weights is None else boosts * weights
    ends = None if weights is None else np.cumsum(weights)
    total = n if ends is None else ends[-1]
    stretches = int(total * rate) + 1
    jitter = np.random.default_rng([seed, block.first]).random(stretches)
    points = (np.arange(stretches) + jitter) / rate
    points = points[points < total]
    picks = points.astype(int) if ends is None else np.searchsorted(ends, points, "right")
    rows, times = np.unique(picks, return_counts=True)
    return block.X[rows], times / (1.0 if boosts is None else boosts[rows])


def _gathered(data: Source, parts: list[tuple[np.ndarray, ...]]) -> Rows:
    X, weights = (np.concatenate(arrays, dtype=float) for arrays in zip(*parts, strict=True))
    return Rows(X, None if (weights == 1).all() else weights, names=data.names)


def everything(data: Source) -> Rows:
    """All rows of positive weight, in memory, as float64."""
    in_memory = isinstance(data, Rows) and type(data.X) is np.ndarray and data.X.flags.aligned
    if in_memory and data.dtype == np.float64 and data.survey.rows == data.n:
        return cast(Rows, data)
    return _gathered(data, data.map(_present))


def draw(data: Source, size: int, seed: int, boost: Boost | None = None) -> Rows:
    """About `size` rows, weighted to stand for all; or all, if there are no more than that.

    `boost` multiplies each row's chance of being drawn, and divides its weight.
    """
    if data.size <= size:
        return everything(data)
    function = partial(_draw, size / data.survey.weight, seed, boost)
    return _gathered(data, data.map(function, _BLOCK_ROWS))
