"""Fewer columns to search in, where the rows are few for the parameters.

A row then shapes its own component so much that EM can hardly move it, and every run ends near
where it began. Along a few principal axes rows move freely, and a run costs next to nothing.
"""

from typing import NamedTuple

import numpy as np

from .._data import Rows
from .._em import TYPES, CovarianceModel, Problem
from .._kernels import Sizes, new, product, size_class, threads
from .._kernels.solver import principal

FROZEN = 2  # parameters for each row, which is about the nats that a row gains by staying
_LEAST_AXES = 8
# Columns count as they are given, up to this many times the usual range and down to as few. With 1,
# the adjusted Rand index on MNIST's principal components falls from 0.45 to 0.33.
_MOST_EMPHASIS = 4
_BIMODAL = 1.5  # see `_bimodality`. Gaussian columns of few rows fall below 2 by chance
_MOMENT_ROWS = 512


def _complete_rows(problem: Problem) -> float:
    return problem.source.survey.weight * problem.summary.columns.information


def crowded_below(n_parameters: int, d: int) -> float:
    """Return the number of complete observations under which the rows cannot move."""
    return n_parameters / FROZEN if d >= 2 * _LEAST_AXES else 0.0


def crowding(problem: Problem, n_parameters: int) -> float:
    """Parameters for each row, if they freeze the rows and there are many columns; or zero."""
    least = crowded_below(n_parameters, problem.source.d)
    if least and (rows := _complete_rows(problem)) < least:
        return n_parameters / rows
    return 0.0


def axes_and_model(problem: Problem, size: int) -> tuple[int, CovarianceModel]:
    """K means span K - 1 axes. Along them, full covariances see most, if rows can move under them.
    Otherwise k-means' model serves: on sentence embeddings, variances of their own mislead."""
    count = min(max(size, _LEAST_AXES), problem.source.d)
    can_move = TYPES["VVV"].n_parameters(size, count) <= FROZEN * _complete_rows(problem)
    return count, TYPES["VVV" if can_move and problem.objective.layout.is_square else "EII"]


class Projection(NamedTuple):
    axes: np.ndarray  # (d, count)
    offsets: np.ndarray  # (count,)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return product(X, self.axes) - self.offsets


def _bimodality(rows: Rows, ranges: np.ndarray) -> np.ndarray:
    """Return how much more each column counts for holding two groups, which its variance hides.

    Kurtosis - skewness^2 - 1 is 2 for a Gaussian, and 0 for two points of any weights (Pearson,
    1916). Its ratio to 2 is about the part of the variance that lies within the groups.
    """
    step = -(-rows.n // _MOMENT_ROWS)
    shares = rows.whole.counts()[::step] / rows.whole.counts()[::step].sum()
    z = (rows.X[::step] - np.einsum("i,ij->j", shares, rows.X[::step])) / ranges
    squares = z * z
    second = np.maximum(np.einsum("i,ij->j", shares, squares), 1e-100)
    third, fourth = (np.einsum("i,ij,ij->j", shares, squares, each) for each in (z, squares))
    within = (fourth / second**2 - third**2 / second**3 - 1) / _BIMODAL
    return within.clip(_MOST_EMPHASIS**-2, 1) ** -0.5


def principal_axes(rows: Rows, count: int, seed: int) -> tuple[Projection, np.ndarray]:
    """And the rows along them."""
    ranges = np.ptp(rows.X, axis=0)
    varying = np.sort(ranges[ranges > 0])
    emphasis = (ranges / (varying[len(varying) // 2] if len(varying) else 1)).clip(
        1 / _MOST_EMPHASIS, _MOST_EMPHASIS
    )
    ranges[ranges == 0] = np.inf
    emphasis *= _bimodality(rows, ranges)
    work = rows.n * rows.d * count
    sizes = Sizes(rows.d, count, threads.workers_for(rows.n, work / 4), n=size_class(rows.n))
    job = new(principal.Subspace, sizes).set(factors=emphasis / ranges)
    job.rows.point_at(rows.X, rows.weights, rows.survey.weight)
    job.random.state = seed
    threads.launch(principal.find_axes, work, job)
    return Projection(job.axes[:, :count].copy(), job.offsets[:count].copy()), job.scores[
        : rows.n, :count
    ]
