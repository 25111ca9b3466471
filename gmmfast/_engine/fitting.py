"""A whole fit: the start that the settings ask for, then EM to convergence."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil

from . import em
from .data import columns
from .data.sources import Source, column_name
from .mixture import IllDefinedError, Mixture, shape_of
from .pace import Accelerated, Pace, tolerance
from .ranking import Ranking
from .starts import classic, repair, search
from .stats import Stats
from .updates.likelihood import Likelihood

_COPIES = 16  # of the covariances, between statistics, partial sums, factors and extrapolation


class Start(NamedTuple):
    """How to begin. Given parameters replace those that the method finds."""

    method: str  # "auto", "labels", or a key of `classic.NAMED`
    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None  # in the layout's shape


def check_memory(layout: str, n_components: int, d: int) -> None:
    """Refuse a model that this machine cannot hold, before any work is done."""
    elements = math.prod(shape_of(layout, n_components, d)) + n_components * d
    needed = 8 * _COPIES * elements
    if needed > 1 << 28 and needed > (memory := psutil.virtual_memory().total):
        raise MemoryError(
            f"Fitting n_components={n_components} {layout} covariances to {d} features needs "
            f"about {needed / 2**30:,.1f} GiB ({8 * elements / 2**30:,.1f} GiB for one copy of the "
            f"parameters), and this machine has {memory / 2**30:,.1f} GiB. Use fewer components "
            "or features, or covariance_type='diag'."
        )


def check_observed(data: Source, where: str = "") -> None:
    """Refuse a column with no values."""
    if data.survey.has_gaps and not np.all(data.survey.observed):
        column = column_name(int(np.argmin(data.survey.observed)), data.names)
        raise ValueError(f"Input X has no observed value in {column}{where}: all of it is NaN.")


def begin(
    data: Source, objective: Likelihood, n_components: int, start: Start,
    random: np.random.RandomState, stops_early: bool = False,
) -> tuple[Mixture, Stats | None]:  # fmt: skip
    """The first mixture, and the statistics behind it unless all of it was given."""
    (method, weights, means, covariances), layout = start, objective.layout
    if weights is not None and means is not None and covariances is not None:
        return Mixture.build(layout, weights, means, covariances), None
    if method == "labels":
        stats = classic.from_labels(columns.without_gaps(data), n_components, layout)
    elif method != "auto":
        stats = classic.NAMED[method](columns.without_gaps(data), n_components, layout, random)
    elif means is not None:
        stats = classic.around_means(data, objective, means)
    else:
        stats = search.automatic(data, objective, n_components, random, stops_early)
    if covariances is None:
        found = objective.update(stats)
    else:
        found = Mixture.build(layout, stats.counts / stats.counts.sum(), stats.means, covariances)
    if weights is not None:
        found = Mixture.build(
            layout, weights, found.means, found.covariances, found.factors
        )._replace(is_estimate=found.is_estimate)
    return found if means is None else found._replace(means=means), stats


def converge(
    data: Source, objective: Likelihood, start: Mixture, tol: float | str, max_iter: int,
    report: em.Report | None = None, last_bound: float = -math.inf,
) -> em.Fit:  # fmt: skip
    """Plain EM for a numeric `tol`. For "auto", accelerated EM that does not rest on a saddle."""
    if not isinstance(tol, str):
        objective = replace(objective, is_monotone=objective.regulariser.is_automatic)
        return em.run(data, objective, start, Pace(tol, last_bound), max_iter, report)
    n_components, d = start.means.shape
    tol = tolerance(data.size, objective.covariance.n_parameters(n_components, d))
    tol *= objective.bound_per_row(data.survey.weight)
    fit = em.run(data, objective, start, Accelerated(tol, last_bound), max_iter, report)
    while fit.converged and (way_on := _way_on(data, objective, fit, tol, max_iter)):
        if len(fit.bounds) == max_iter:
            return fit._replace(converged=False)
        pace = Accelerated(tol, fit.bound)
        pace.bounds = fit.bounds
        fit = em.run(data, objective, way_on, pace, max_iter, report)
    return fit


def _way_on(
    data: Source, objective: Likelihood, fit: em.Fit, tol: float, max_iter: int
) -> Mixture | None:
    """A better mixture that EM's own steps would take very long to reach, or never.

    It counts as one iteration, as an accepted jump does.
    """
    for stats in repair.escapes(data, objective, fit):
        with suppress(IllDefinedError):
            start = objective.update(stats)
            trial = em.run(data, objective, start, Accelerated(tol), max_iter)
            if trial.bound > fit.bound + tol and is_better(trial, fit, data, objective):
                return trial.mixture
    return None


def is_better(fit: em.Fit, other: em.Fit, data: Source, objective: Likelihood) -> bool:
    """By the one rule that ranks fits. Rounding does not break a tie."""
    ranking, nats = (
        Ranking(data, objective),
        data.survey.weight / objective.bound_per_row(data.survey.weight),
    )
    new, old = (ranking.earned(f.bound * nats, f.mixture, f.stats) for f in (fit, other))
    return new > old + 1e-14 * abs(old)
