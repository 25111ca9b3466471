"""Covariances for classification: regularised discriminant analysis (Friedman, 1989), with
components in place of classes.

Each component borrows rows from the covariance pooled over all of them, and that one borrows from
a diagonal. Both amounts follow the number of columns, and fade as rows are added.
"""

import numpy as np

from .._em import CovarianceModel, Objective
from .._kernels import Floor
from .._model import Mixture, Stats, logarithms

# Rows for each column. On 18 tasks, half or twice the first, or a third or three times the second,
# loses up to 0.2% of mean accuracy.
_FROM_POOLED, _FROM_DIAGONAL = 1, 3
# From 10 to 100 is alike. With no bound, a log-normal column takes the accuracy from 0.92 to 0.69.
_MOST_TIMES_OWN = 30


def pooled(classes: list[Stats], ranges: np.ndarray) -> np.ndarray:
    """One matrix, in the classes' layout, for columns whose values have these ranges.

    The diagonal's variances are what each column's would be if it filled its range as the others
    do. By its own variance, a pixel that is rarely inked would outweigh all the rest.
    """
    every = classes[0]
    for stats in classes[1:]:
        every = every.joined(stats)
    layout, within = every.layout, every.scatters.sum(0, keepdims=True)
    degrees, borrowed = np.maximum(every.counts - 1, 0).sum(), _FROM_DIAGONAL * len(ranges)
    totals = layout.diagonals(every.pooled().scatters)[0] / every.weight
    unexplained = (layout.diagonals(within)[0] / totals + 1) / (degrees + 1)
    layout.diagonals(within)[0] += borrowed * unexplained * ranges**2 * np.mean(totals / ranges**2)
    return within / (degrees + borrowed)


def _lent(stats: Stats, towards: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """To each component: the pooled matrix, narrowed in the columns where its own rows show it to
    be far too wide, as it is beside a wide class or in a skewed column. Under ten rows show
    that only in part, and a column without spread shows nothing."""
    layout, degrees = stats.layout, np.maximum(stats.counts - 1, 1e-9)[:, None]
    own, wide = layout.diagonals(stats.scatters) / degrees, layout.diagonals(towards)
    shares = np.minimum(_MOST_TIMES_OWN * (own + steps**2) / wide, 1) ** np.minimum(degrees / 10, 1)
    return towards * layout.outer(np.sqrt(np.where(own > 1e-20 * wide, shares, 1)))


def shrunk(
    stats: Stats, covariance: CovarianceModel, towards: np.ndarray, steps: np.ndarray
) -> Mixture:
    """The M step of one class, with the rows that it borrows. `steps` are `Columns.steps`."""
    layout, d, weights = covariance.layout, stats.means.shape[1], stats.counts / stats.weight
    counts, lent = np.maximum(stats.counts - 1, 0) + _FROM_POOLED * d, _lent(stats, towards, steps)
    stats = stats._replace(counts=counts, scatters=stats.scatters + _FROM_POOLED * d * lent)
    found = Objective(covariance, Floor(np.zeros(layout.width(d)))).update(stats.narrowed(layout))
    return found._replace(weights=weights, log_weights=logarithms(weights))
