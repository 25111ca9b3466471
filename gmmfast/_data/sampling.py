"""Bounded samples of a source's rows, drawn across all its blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import cast

import numpy as np

from .sources import Block, Rows, Source

_BLOCK_ROWS = 1 << 18  # bounds the temporary arrays of a draw
Boost = Callable[[Block], np.ndarray]


def _present(block: Block) -> Block:
    return block if block.weights is None else block.rows(block.weights > 0)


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


def _draw(points: np.ndarray, before: dict[int, float], block: Block) -> Block:
    rows, times = _pick(points - before.get(block.first, block.first), block.weights, len(block.X))
    return block.rows(rows)._replace(weights=times)


def _draw_boosted(rate: float, seed: int, boost: Boost, block: Block) -> tuple[Block, np.ndarray]:
    boosts = boost(block)
    weights = (
        boosts if block.weights is None else np.where(block.weights > 0, boosts * block.weights, 0)
    )
    rows, times = _pick(_points(weights.sum(), rate, [seed, block.first]), weights, len(weights))
    return block.rows(rows)._replace(weights=times / boosts[rows]), times


def _gathered(data: Source, blocks: Sequence[Block]) -> Rows:
    X = np.concatenate([block.X for block in blocks], dtype=float)
    weights = np.concatenate([block.counts() for block in blocks], dtype=float)
    extras = {name: np.concatenate([b.extras[name] for b in blocks]) for name in blocks[0].extras}
    return Rows(X, None if (weights == 1).all() else weights, extras, data.names)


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
    if data.survey.rows <= size:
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
    function = partial(_draw_boosted, size / data.survey.weight, seed, boost)
    blocks, times = zip(*data.map(function, _BLOCK_ROWS), strict=True)
    return _gathered(data, blocks), np.concatenate(times, dtype=float)
