"""Each column's location, scale and resolution. Gaps between clusters do not count."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels import Sizes, new, size_class, threads
from .._kernels.solver import scales as scaling
from . import errors, sampling
from .lazy import lazy
from .sources import ERRORS, Block, Source, filled

_SAMPLE_ROWS = 4096  # a scale from these is within 3% of the whole column's


class Columns(NamedTuple):
    """Each array has an entry for each column."""

    middles: np.ndarray  # an observed value near the median
    scales: np.ndarray  # about one sd for a Gaussian column; zero for a constant one
    steps: np.ndarray  # the resolution, where values repeat: their least spacing. Otherwise zero
    floors: np.ndarray  # the least variance under the automatic regulariser
    repeats: float  # that 19 rows in 20 do not exceed, beyond what rounding explains
    is_grid: bool  # even the column with the most values has no room between them
    heaps: np.ndarray  # see `scales.N_HEAPS`

    @property
    def units(self) -> np.ndarray:
        """Scales to divide by."""
        return np.where(self.scales == 0, 1.0, self.scales)

    def no_finer_than(self, steps: np.ndarray) -> "Columns":
        """With a resolution that is known from other rows."""
        floors = np.maximum(self.floors, scaling.GRID_FLOOR * steps**2)
        return self._replace(steps=np.maximum(self.steps, steps), floors=floors)

    def load(self, record: scaling.ColumnsRecord) -> None:
        record.middles, record.scales, record.steps, record.floors = self[:4]
        record.repeats, record.is_grid, record.heaps = self[4:]


def measure(X: np.ndarray, weights: np.ndarray | None = None) -> Columns:
    """Of float64 rows in memory."""
    (n, d) = X.shape
    ordered = X.T.copy()
    ordered.sort()  # NaN goes last
    job = new(
        scaling.Measurement, Sizes(d, 1, threads.workers_for(d, 20 * n * d), n=size_class(n))
    ).set(ordered=ordered, pitch=n)
    job.rows.point_at(X, weights)
    middles, scales, steps, floors = np.empty((4, d))
    found = Columns(middles, scales, steps, floors, 1.0, False, np.empty((d, scaling.N_HEAPS, 3)))
    found.load(out := job.columns)
    threads.launch(scaling.measure, 20 * n * d, job)
    return found._replace(repeats=out.repeats, is_grid=bool(out.is_grid))


def _extremes(columns: np.ndarray, block: Block) -> np.ndarray:
    X = block.X[:, columns].astype(float)
    X = X if block.weights is None else X[block.weights > 0]
    return np.array([f.reduce(X, axis=0, initial=np.nan) for f in (np.fmin, np.fmax)])


def describe(data: Source) -> Columns:
    """From a fixed sample, so that it draws nothing from the user's random state."""
    is_whole = data.size <= 2 * _SAMPLE_ROWS  # then drawing would take longer than it saves
    sample = sampling.everything(data) if is_whole else sampling.draw(data, _SAMPLE_ROWS, 0)
    found = measure(sample.X, sample.weights)
    if not is_whole and len(flat := np.flatnonzero(found.scales == 0)):
        extremes = np.concatenate(data.map(partial(_extremes, flat), 1 << 16))  # for rare values
        low, high = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
        usual = np.where(np.isnan(found.middles[flat]), low, found.middles[flat])
        for values, rare in zip(
            found[:4], measure(np.array([low, usual, usual, high])), strict=False
        ):
            values[flat] = rare
    if data.survey.has_gaps:
        np.nan_to_num(found.middles, copy=False)
    if found.repeats < 2:
        return found
    return found._replace(repeats=found.repeats * (data.survey.weight / sample.survey.weight))


class Summary:
    """What is known of a source's columns. Each part is measured when it is first needed."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @lazy
    def columns(self) -> Columns:
        return describe(self.source)

    @lazy
    def _without_swamped(self) -> "Summary":
        return Summary(errors.informative(self.source, self.columns.scales))

    @property
    def informative(self) -> "Summary":
        """Of the values that no measurement error swamps. Only starts use it."""
        return self._without_swamped if ERRORS in self.source.extras else self

    @lazy
    def complete(self) -> Source:
        """Those, with each column's middle value in any gaps."""
        known = self.informative
        has_gaps = known.source.survey.has_gaps
        return filled(known.source, known.columns.middles) if has_gaps else known.source
