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


def principal_axes(rows: Rows, count: int, seed: int) -> tuple[Projection, np.ndarray]:
    """And the rows along them."""
    ranges = np.ptp(rows.X, axis=0)
    varying = np.sort(ranges[ranges > 0])
    emphasis = (ranges / (varying[len(varying) // 2] if len(varying) else 1)).clip(
        1 / _MOST_EMPHASIS, _MOST_EMPHASIS
    )
    work = rows.n * rows.d * count
    sizes = Sizes(rows.d, count, threads.workers_for(rows.n, work / 4), n=size_class(rows.n))
    job = new(principal.Subspace, sizes).set(
        factors=emphasis / np.where(ranges > 0, ranges, np.inf)
    )
    job.rows.point_at(rows.X, rows.weights, rows.survey.weight)
    job.random.state = seed
    threads.launch(principal.find_axes, work, job)
    return Projection(job.axes[:, :count].copy(), job.offsets[:count].copy()), job.scores[
        : rows.n, :count
    ]
