"""Each column's location, scale and resolution. Gaps between clusters do not count."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from .._kernels.compiler.records import enter
from .._kernels.compiler.workspace import Blueprint, Place
from .._kernels.passes.plan import size_class
from .._kernels.solver import scales as compiled
from .._kernels.solver.accumulation import Rows, set_rows
from . import sampling
from .lazy import lazy
from .sources import Block, Source, filled

_SAMPLE_ROWS = 4096  # a scale from these is within 3% of the whole column's


class Columns(NamedTuple):
    """`table` is (4, d), and each of its rows has a property."""

    table: np.ndarray
    repeats: float  # that 19 rows in 20 do not exceed, beyond what rounding explains

    @property
    def middles(self) -> np.ndarray:
        """An observed value near the median."""
        return self.table[0]

    @property
    def scales(self) -> np.ndarray:
        """About one sd for a Gaussian column; zero for a constant one."""
        return self.table[1]

    @property
    def steps(self) -> np.ndarray:
        """The resolution, where values repeat: their least spacing. Otherwise zero."""
        return self.table[2]

    @property
    def floors(self) -> np.ndarray:
        """The least variance under the automatic regulariser."""
        return self.table[3]

    @property
    def units(self) -> np.ndarray:
        """Scales to divide by."""
        return np.where(self.scales == 0, 1.0, self.scales)

    def no_finer_than(self, steps: np.ndarray) -> "Columns":
        """With a resolution that is known from other rows."""
        least = [steps, compiled.GRID_FLOOR * steps**2]
        return self._replace(table=np.vstack([self.table[:2], np.maximum(self.table[2:], least)]))


@lru_cache(maxsize=256)
def _blueprint(n: int, d: int) -> tuple[Blueprint, Place]:
    blueprint = Blueprint()
    rows, out = blueprint.record(Rows), compiled.lay_out_columns(blueprint, d)
    return blueprint, compiled.lay_out_measurement(blueprint, n, d, rows, out)


def measure(X: np.ndarray, weights: np.ndarray | None = None) -> Columns:
    """Of float64 rows in memory."""
    (n, d), ordered = X.shape, X.T.copy()
    ordered.sort()  # NaN goes last
    blueprint, place = _blueprint(size_class(n), d)
    space = blueprint.build()
    job = space.record(compiled.Measurement, space.base + place).set(ordered=ordered, pitch=n)
    set_rows(space.record(Rows, job.rows), X, weights, 0.0)
    enter(compiled.measure.address(), space.base + place)
    out = space.record(compiled.Columns, job.out)
    return Columns(space.at(out.middles, 4, d).copy(), out.repeats)


def _extremes(columns: np.ndarray, block: Block) -> np.ndarray:
    X = block.X[:, columns].astype(float)
    X = X if block.weights is None else X[block.weights > 0]
    return np.array([f.reduce(X, axis=0, initial=np.nan) for f in (np.fmin, np.fmax)])


def describe(data: Source) -> Columns:
    """From a fixed sample, so that it draws nothing from the user's random state."""
    is_whole = data.size <= 2 * _SAMPLE_ROWS  # then drawing would take longer than it saves
    sample = sampling.everything(data) if is_whole else sampling.draw(data, _SAMPLE_ROWS, 0)
    table, repeats = found = measure(sample.X, sample.weights)
    if not is_whole and len(flat := np.flatnonzero(found.scales == 0)):
        extremes = np.concatenate(data.map(partial(_extremes, flat), 1 << 16))  # for rare values
        low, high = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
        usual = np.where(np.isnan(found.middles[flat]), low, found.middles[flat])
        table[:, flat] = measure(np.array([low, usual, usual, high])).table
    if data.survey.has_gaps:
        np.nan_to_num(found.middles, copy=False)
    return Columns(
        table, repeats * (data.survey.weight / sample.survey.weight if repeats >= 2 else 1)
    )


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
