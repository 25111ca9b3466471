"""Each column's location, scale and resolution. Gaps between clusters do not count."""

from functools import partial

import numpy as np

from .._kernels import Sizes, new, size_class, threads
from .._kernels.solver import scales as scaling
from .._kernels.solver.scales import Columns
from . import errors, sampling
from .lazy import lazy
from .sources import ERRORS, Block, Source, filled

_SAMPLE_ROWS = 4096  # a scale from these is within 3% of the whole column's


def measure(X: np.ndarray, weights: np.ndarray | None = None) -> Columns:
    """Of float64 rows in memory."""
    (n, d) = X.shape
    ordered = X.T.copy()
    ordered.sort()  # NaN goes last
    job = new(
        scaling.Measurement, Sizes(d, 1, threads.workers_for(d, 20 * n * d), n=size_class(n))
    ).set(ordered=ordered, spare=np.empty((d, 2, n)), pitch=n)
    job.rows.point_at(X, weights, n if weights is None else weights.sum())
    threads.launch(scaling.measure, 20 * n * d, job)
    job.space.lent.clear()
    return job.columns


def _extremes(columns: np.ndarray, block: Block) -> np.ndarray:
    X = block.X[:, columns].astype(float)
    X = X if block.weights is None else X[block.weights > 0]
    return np.array([f.reduce(X, axis=0, initial=np.nan) for f in (np.fmin, np.fmax)])


def _describe_rare(data: Source, found: Columns) -> None:
    """Look at all the rows for the columns that are constant in a sample."""
    flat = np.flatnonzero(found.scales == 0)
    extremes = np.concatenate(data.map(partial(_extremes, flat), 1 << 16))
    low, high = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
    usual = np.where(np.isnan(found.middles[flat]), low, found.middles[flat])
    rare = measure(np.array([low, usual, usual, high]))
    for name in "middles", "scales", "units", "steps", "floors":
        getattr(found, name)[flat] = getattr(rare, name)
    found.has_ties |= bool(rare.scales.any())
    found.round_floor[0] = scaling.least_floor(found.scales, found.floors, data.d)


def describe(data: Source) -> Columns:
    """Measure a fixed sample, which draws nothing from the user's random state."""
    survey = data.survey
    if survey.rows <= 2 * _SAMPLE_ROWS:  # drawing would take longer than it saves
        sample = sampling.everything(data)
        found = measure(sample.X, sample.weights)
    else:
        sample = sampling.draw(data, _SAMPLE_ROWS, 0)
        found = measure(sample.X, sample.weights if data.is_weighted else None)
        # A row that is drawn once is an observation of the mean weight, or of a histogram's.
        unit = 1.0 if found.is_grid else max(survey.weight / survey.rows, 1.0)
        if found.repeats >= 2:
            unit = survey.weight / _SAMPLE_ROWS
        found.repeats *= unit
        found.information /= unit
        if not found.scales.all():
            _describe_rare(data, found)
    if survey.has_gaps:
        np.nan_to_num(found.middles, copy=False)
    return found


class Summary:
    """Some rows, and what is known of their columns. Each part is measured when first needed."""

    draws: np.ndarray | None = None  # of a sample: the observations in each of its rows

    def __init__(self, source: Source) -> None:
        self.source = source

    @lazy
    def columns(self) -> Columns:
        return describe(self.source)

    @property
    def observations(self) -> float:
        """The number of independent rows: see `solver.counting`."""
        return self.source.survey.weight / self.columns.repeats

    def part(self, rows: Source, draws: np.ndarray | None = None) -> "Summary":
        """Return the summary of some of these rows, which keeps what all of them have shown."""
        part = Summary(rows)
        part.columns = self.columns
        part.draws = draws
        return part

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
