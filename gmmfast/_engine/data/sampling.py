"""Bounded samples of a source's rows, drawn across all its blocks."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import cast

import numpy as np

from .sources import Block, Rows, Source

_BLOCK_ROWS = 1 << 18
Boost = Callable[[Block], np.ndarray]


def _present(block: Block) -> tuple[np.ndarray, np.ndarray]:
    if block.weights is None:
        return block.X, np.ones(len(block.X))
    return block.X[block.weights > 0], block.weights[block.weights > 0]


def _points(total: float, rate: float, seed: list[int]) -> np.ndarray:
    """One from each stretch of weight 1 / rate, so that a weight acts as repeats do."""
    stretches = int(total * rate) + 1
    return (np.arange(stretches) + np.random.default_rng(seed).random(stretches)) / rate


def _pick(points: np.ndarray, weights: np.ndarray | None, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the points fall on, laid end to end by weight, and how many fall on each."""
    ends = None if weights is None else np.cumsum(weights)
    points = points[(points >= 0) & (points < (n if ends is None else ends[-1]))]
    picks = points.astype(int) if ends is None else np.searchsorted(ends, points, "right")
    return np.unique(picks, return_counts=True)


def _weight(block: Block) -> tuple[int, float]:
    return block.first, float(len(block.X) if block.weights is None else block.weights.sum())


def _draw(points: np.ndarray, before: dict[int, float], block: Block) -> tuple[np.ndarray, ...]:
    rows, times = _pick(points - before.get(block.first, block.first), block.weights, len(block.X))
    return block.X[rows], times


def _draw_boosted(rate: float, seed: int, boost: Boost, block: Block) -> tuple[np.ndarray, ...]:
    boosts = boost(block)
    weights = (
        boosts if block.weights is None else np.where(block.weights > 0, boosts * block.weights, 0)
    )
    rows, times = _pick(_points(weights.sum(), rate, [seed, block.first]), weights, len(weights))
    return block.X[rows], times / boosts[rows], times


def _gathered(data: Source, parts: list[tuple[np.ndarray, ...]]) -> Rows:
    X, weights = (np.concatenate([part[i] for part in parts], dtype=float) for i in range(2))
    return Rows(X, None if (weights == 1).all() else weights, names=data.names)


def everything(data: Source) -> Rows:
    """All rows of positive weight, in memory, as float64."""
    in_memory = isinstance(data, Rows) and type(data.X) is np.ndarray and data.X.flags.aligned
    if in_memory and data.dtype == np.float64 and data.survey.rows == data.n:
        return cast(Rows, data)
    return _gathered(data, data.map(_present))


def draw(data: Source, size: int, seed: int) -> Rows:
    """About `size` rows, weighted to stand for all; or all, if there are no more than that.

    The sample does not depend on how the rows are cut into blocks.
    """
    if data.size <= size:
        return everything(data)
    rate, before = size / data.survey.weight, {}
    if data.is_weighted:
        firsts, totals = zip(*data.map(_weight, _BLOCK_ROWS), strict=True)
        before = dict(zip(firsts, accumulate(totals, initial=0.0), strict=False))
    points = _points(data.survey.weight, rate, [seed])
    return _gathered(data, data.map(partial(_draw, points, before), _BLOCK_ROWS))


def draw_boosted(data: Source, size: int, seed: int, boost: Boost) -> tuple[Rows, np.ndarray]:
    """A sample whose weights sum to about `size`, and how many times each row was drawn.

    `boost` multiplies each row's chance of being drawn, and divides its weight.
    """
    parts = data.map(partial(_draw_boosted, size / data.survey.weight, seed, boost), _BLOCK_ROWS)
    return _gathered(data, parts), np.concatenate([part[2] for part in parts], dtype=float)
