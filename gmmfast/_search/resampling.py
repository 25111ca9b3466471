"""A fit repeated on resamples of its rows. A resample is a count for each row."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._data import Rows, sampling
from .._em import Problem, Stopping, loop, predictions
from .._em.sweep import lend_rows
from .._kernels import Program, Sizes, new, size_class, threads
from .._kernels.solver import refits
from .._model import Mixture
from . import fit, memory
from .fit_settings import Settings

_BATCH_ELEMENTS = 1 << 20  # of the counts, or of the alignment's terms
_MISSABLE_ROWS = 20  # a resample misses them all with chance e^-20


class Draws(NamedTuple):
    """m fits, under the names that `solver.refits` has for them."""

    converged: np.ndarray
    noise: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def like(cls, mixture: Mixture, m: int) -> "Draws":
        shapes = (), mixture.weights.shape, mixture.means.shape, mixture.covariances.shape
        return cls(np.zeros(m, np.int64), *(np.zeros((m, *shape)) for shape in shapes))

    def take(self, index: slice | np.ndarray) -> "Draws":
        return Draws(*(values[index] for values in self))


def _refit(
    problem: Problem, rows: Rows, start: Mixture, stopping: Stopping, counts: np.ndarray, out: Draws
) -> None:
    """From counts (m, n), into m draws."""
    objective = problem.objective
    (size, d) = start.means.shape
    layout = start.layout
    program: Program = problem.estep.program(problem.estep.stages, layout, layout.by_column)[0]
    program = program._replace(prunes=False)  # bounds would carry over from a worker's last fit
    work = 10 * len(counts) * (rows.n * program.row_work(size, d) + objective.work(size, d))
    workers, covariance = threads.workers_for(len(counts), work), objective.covariance
    job = new(refits.Refits, Sizes(d, size, workers, covariance, size_class(rows.n), program))
    for run in job.runs:
        objective.load(run.objective)
        lend_rows(run.rows, rows.whole, rows.survey.weight)
    job.set(counts=counts, tol=stopping.tol, max_iter=stopping.max_iter, **out._asdict())
    job.set(start=start, is_accelerated=stopping.is_accelerated)
    threads.run(refits.refit, job, len(counts), work * stopping.max_iter / 10)  # for Ctrl-C


def _align(draws: Draws, to: Mixture) -> None:
    """Renumber each draw so that its components' rows are likeliest under their namesakes."""
    layout = to.layout
    (size, d) = to.means.shape
    precisions = np.broadcast_to(layout.squared(to.factors), layout.own.shape(size, d))
    gaps = draws.means[:, None] - to.means[:, None]  # (m, the fit's K, the draw's K, d)
    costs = layout.quadratic(precisions, gaps)
    flat = draws.covariances.reshape(*draws.covariances.shape[:2], -1)
    costs += precisions.reshape(size, -1) @ flat.mT * (d / layout.width(d))
    costs += (layout.log_dets(to.factors, d) - 2 * np.maximum(to.log_weights, -1e3))[:, None]
    costs *= draws.weights[:, None]
    for i in np.flatnonzero((costs.argmin(1) != np.arange(size)).any(1) & (draws.converged > 0)):
        order = linear_sum_assignment(costs[i])[1]
        draws.weights[i] = draws.weights[i, order]
        draws.means[i] = draws.means[i, order]
        draws.covariances[i] = layout.take(draws.covariances[i], order)


def _rows_of_small_components(rows: Rows, start: Mixture) -> list[np.ndarray]:
    """A resample can miss all of them. The component then grows again elsewhere, as another one."""
    if not len(small := np.flatnonzero(start.weights * rows.survey.weight < _MISSABLE_ROWS)):
        return []
    labels = predictions.per_row(rows, predictions.Query(start, predictions.LABELS))
    return [
        own for k in small if len(own := np.flatnonzero((labels == k) & (rows.whole.counts() > 0)))
    ]


def resampled(
    problem: Problem,
    rows: Rows,
    fitted: Mixture,
    m: int,
    max_iter: int,
    random: np.random.Generator,
) -> tuple[Mixture, Draws]:
    """The fit, run to convergence, and those of m draws that converge too, and that have some of
    every component's rows. `rows` are the problem's."""
    (size, d) = fitted.means.shape
    weight = rows.survey.weight
    memory.check_room(8 * rows.n * d, "bootstrap, which holds the rows in memory,")
    rows = sampling.everything(rows)
    # A fit that stops early stays near its start, which would understate every error.
    stopping = fit.stopping_for(problem, Settings(size, max_iter=min(max_iter, 1 << 62)))
    stopping = stopping._replace(tol=stopping.tol / 10)
    start = loop.run(problem, problem.objective.imposed(fitted), stopping).mixture
    draws, total = Draws.like(start, m), min(round(weight), 1 << 62)
    shares = rows.whole.counts() / weight
    step = max(threads.available(), _BATCH_ELEMENTS // max(rows.n, size * size * d))
    small = _rows_of_small_components(rows, start)
    for first in range(0, m, step):
        batch = draws.take(slice(first, first + step))
        counts = random.multinomial(total, shares, len(batch.noise)) * (weight / total)
        _refit(problem, rows, start, stopping, counts, batch)
        for own in small:
            batch.converged[~counts[:, own].any(1)] = 0
        if not problem.is_anchored:
            _align(batch, start)
    return start, draws.take(draws.converged > 0)


def resample(rows: Rows, random: np.random.RandomState) -> Rows:
    counts = np.bincount(random.randint(rows.n, size=rows.n), minlength=rows.n)
    return Rows(rows.X, counts.astype(float), rows.whole.extras)
