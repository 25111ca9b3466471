"""What noise and a prior take from the rows, unless they are given. Both follow mclust."""

import math
from functools import partial

import numpy as np

from .._data import ERRORS, Block, Source, Summary, sampling
from .._data.sources import Changed
from .._kernels import product
from .._kernels.solver.rotations import eigen
from .._model import DIAG, FULL, Layout, Stats
from .options import Conjugate
from .passes import overall

SHRINKAGE = 0.01
_WILD_ONE_IN, _MOST_WILD = 50, 20  # values at each end of a column
_FLAT = 1e-7  # of the widest axis: the root of the rounding in its variance
_SAMPLE_ROWS = 8192
_COLLINEAR = 0.015  # the least eigenvalue of the correlations. For the iris data it is 0.02
_MOST_TURNED_COLUMNS = 128  # principal axes cost d^3 to find


def _ends(axes: np.ndarray | None, middles: np.ndarray, block: Block) -> np.ndarray:
    X = (block.X if block.weights is None else block.X[block.weights > 0]) - middles
    X = X if axes is None or not len(X) else product(X, axes.T)
    X = np.asfortranarray(X)  # NumPy reduces short rows ten times more slowly
    return np.array([f.reduce(X, axis=0, initial=np.nan) for f in (np.fmin, np.fmax)])


def _fences(column: np.ndarray) -> tuple[float, float]:
    """Beyond which a value is wild: it lies past a gap as wide as all but the outermost values."""
    values = np.unique(column[~np.isnan(column)])
    if not (outer := min(len(values) // _WILD_ONE_IN, _MOST_WILD)):
        return -math.inf, math.inf
    width, gaps = values[-1 - outer] - values[outer], np.diff(values)
    below, above = (np.flatnonzero(side[:outer] > width) for side in (gaps, gaps[::-1]))
    low, high = values[below.max(initial=-1) + 1], values[-2 - above.max(initial=-1)]
    return low - width, high + width


def _fenced(fences: np.ndarray, block: Block) -> Block:
    is_wild = ((fences[0] > block.X) | (fences[1] < block.X)).any(1)
    return block._replace(weights=block.counts() * ~is_wild)


def _extent(
    summary: Summary, data: Source, axes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' centre and widths along the columns, or along these axes. Where they have no
    spread, a width gives noise the density that the floor gives a Gaussian."""
    middles, floors = summary.columns.middles, summary.columns.floors
    ends = np.concatenate(data.map(partial(_ends, axes, middles), max(64, (1 << 19) // data.d)))
    low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
    if axes is not None:
        floors = (np.square(axes) * floors).sum(1)
        if (is_flat := high - low < _FLAT * (high - low).max()).any():
            floors[is_flat] = floors[is_flat].mean()  # rounding has chosen those axes
    return middles + (low + high) / 2, np.maximum(high - low, np.sqrt(2 * math.pi * floors))


def _is_collinear(scatter: np.ndarray) -> bool:
    sds = np.sqrt(scatter.diagonal())
    varying = np.flatnonzero(sds)
    correlations = (scatter / np.outer(sds, sds).clip(1e-300))[np.ix_(varying, varying)]
    return len(varying) > 1 and eigen(correlations)[0][-1] < _COLLINEAR


def box(summary: Summary, density: float | None, is_square: bool) -> np.ndarray:
    """(2, d): the rows' bounding box, scaled about its centre to one over the density in volume.

    By default the volume is the lesser of the boxes along the columns and the principal axes.
    Where columns are collinear, the second is thin, and only `is_square` covariances can match it.
    It leaves out a few wild rows, which would stretch it until the noise got no weight.
    """
    data = summary.informative.source
    centre, widths = _extent(summary, data, None)
    sample = sampling.draw(data, _SAMPLE_ROWS, 0).whole
    fences = np.transpose([_fences(column) for column in sample.X.T])
    is_crossed = (centre - widths / 2 < fences[0]).any() or (centre + widths / 2 > fences[1]).any()
    if is_crossed and _fenced(fences, sample).counts().sum() > sample.counts().sum() / 2:
        data = Changed(data, partial(_fenced, fences))
        centre, widths = _extent(summary, data, None)
    log_volume = np.log(widths).sum() if density is None else -math.log(density)
    if density is None and 1 < data.d <= _MOST_TURNED_COLUMNS and not data.survey.has_gaps:
        scatter = overall(data, FULL).scatters[0]
        if (is_square and ERRORS not in data.extras) or not _is_collinear(scatter):
            log_volume = min(log_volume, np.log(_extent(summary, data, eigen(scatter)[1])[1]).sum())
    widths *= math.exp((log_volume - np.log(widths).sum()) / data.d)
    return centre + np.outer([-0.5, 0.5], np.maximum(widths, 4 * np.spacing(np.abs(centre))))


def conjugate(whole: Stats, layout: Layout, size: int) -> Conjugate:
    """From the rows as one component. The scale is their covariance, shrunk to each component's
    share of its volume. A diagonal model gets its diagonal; mclust's mean of that would let the
    widest column's units drown every other."""
    (count,) = whole.counts
    d = whole.means.shape[1]
    whole = whole if count > d else whole.narrowed(DIAG).widened(whole.layout)
    scale = whole.narrowed(layout).scatters / max(count - 1, 1) / size ** (2 / d)
    return Conjugate(whole.means[0], SHRINKAGE, d + 2.0, scale)
