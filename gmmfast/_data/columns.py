"""Each column's location, scale and resolution. Gaps between clusters do not count."""

from functools import partial
from typing import NamedTuple

import numpy as np

from . import sampling
from .lazy import lazy
from .sources import Block, Source, filled

_SAMPLE_ROWS = 4096
_WINDOW, _RUN = 4, 8  # distinct values in a typical spacing, and in the closest


class Columns(NamedTuple):
    middles: np.ndarray  # (d,): an observed value near the median
    scales: np.ndarray  # (d,): about one sd for a Gaussian column; zero for a constant one
    finest: np.ndarray  # (d,): the same where values lie closest, so that a narrow cluster counts
    steps: np.ndarray  # (d,): the resolution, where values repeat: their least spacing; else zero
    repeats: float  # that 19 rows in 20 do not exceed, beyond what rounding explains

    @property
    def constant(self) -> np.ndarray:
        return self.scales == 0

    @property
    def units(self) -> np.ndarray:
        """Scales to divide by."""
        return np.where(self.constant, 1.0, self.scales)


def measure(X: np.ndarray, weights: np.ndarray) -> Columns:
    """Of rows in memory.

    The scale is a third of the length that the values occupy: the typical spacing of neighbouring
    distinct values, times their number. Outliers and the space between clusters, however wide,
    are a few spacings among many. Values that differ only by floating-point error count as one.
    """
    ordered, every = np.sort(X.T, axis=1), np.arange(X.shape[1])  # NaN sorts last
    observed = ordered == ordered
    middles = ordered[every, np.count_nonzero(observed, axis=1) // 2]
    magnitudes = np.abs(ordered)
    rounding = 8 * np.finfo(float).eps * np.maximum(magnitudes, np.abs(middles)[:, None])
    is_new = np.ones(ordered.shape, bool)
    is_new[:, 1:] = np.diff(ordered) > rounding[:, 1:]
    scales, finest, steps = np.zeros((3, len(ordered)))
    distinct = np.count_nonzero(is_new, axis=1)
    for j in np.flatnonzero(distinct > 1):
        values = ordered[j, is_new[j]]
        window = _WINDOW if len(values) > 16 * _WINDOW else 1
        widths = values[window:] - values[:-window]
        middle = (len(widths) - 1) // 2
        scales[j] = np.partition(widths, middle)[middle] / window * (len(values) - 1) / 3
        run = min(_RUN, len(values) - 1)
        finest[j] = (values[run:] - values[:-run]).min() / run * (len(values) - 1)
        steps[j] = np.diff(values).min()
    # A column whose values fill its grid repeats them by rounding. One with room between them
    # repeats them only where whole rows were counted several times.
    j, repeats = distinct.argmax(), 1.0
    has_ties = (distinct < observed.sum(1)) | (weights.max() >= 2)
    if has_ties[j] and 3 * scales[j] > 2 * steps[j] * (distinct[j] - 1):
        blend = np.nansum((X - middles) / np.where(scales > 0, scales, 1) * np.sqrt(2 + every), 1)
        counts = np.bincount(np.unique(blend, return_inverse=True)[1], weights)
        repeats = max(float(np.sort(counts)[(len(counts) - 1) * 95 // 100]), 1.0)
    finest = np.clip(finest, 1e-8 * scales, scales)
    return Columns(middles, scales, finest, steps * has_ties, repeats)


def _extremes(columns: np.ndarray, block: Block) -> np.ndarray:
    X = block.X[:, columns].astype(float)
    X = X if block.weights is None else X[block.weights > 0]
    return np.array([f.reduce(X, axis=0, initial=np.nan) for f in (np.fmin, np.fmax)])


def describe(data: Source) -> Columns:
    """From a fixed sample, so that it draws nothing from the user's random state."""
    sample = sampling.draw(data, _SAMPLE_ROWS, 0)
    middles, scales, finest, steps, repeats = found = measure(sample.X, sample.whole.counts())
    flat = np.flatnonzero(found.constant)
    if len(flat) and data.size > _SAMPLE_ROWS:  # rare values may have missed the sample
        extremes = np.concatenate(data.map(partial(_extremes, flat), 1 << 16))
        low, high = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
        usual = middles[flat] = np.where(np.isnan(middles[flat]), low, middles[flat])
        rare = measure(np.array([low, usual, high]), np.full(3, 2.0))
        scales[flat], finest[flat], steps[flat] = rare.scales, rare.finest, rare.steps
    if repeats >= 2:
        repeats *= data.survey.weight / sample.survey.weight
    return Columns(np.nan_to_num(middles), scales, finest, steps, repeats)


class Summary:
    """What is known of a source's columns. Each part is measured when it is first needed."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @lazy
    def columns(self) -> Columns:
        return describe(self.source)

    @lazy
    def complete(self) -> Source:
        """The source, with each column's middle value in any gaps. Only starts use it."""
        has_gaps = self.source.survey.has_gaps
        return filled(self.source, self.columns.middles) if has_gaps else self.source
