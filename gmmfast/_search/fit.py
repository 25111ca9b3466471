"""A whole fit: the start that the settings ask for, EM to convergence, and restarts."""

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data import ERRORS, Source
from .._data.sources import column_name
from .._em import Fit, Problem, Stopping, loop
from .._em.options import FIRST_NOISE
from .._kernels import threads
from .._kernels.solver.candidates import SETTLING_STEPS
from .._kernels.solver.iteration import tolerance
from .._model import IllDefinedError, Mixture, Stats, logarithms
from . import anchors, moves, pinching, precise, projection, race, ranking, starts

# Nats for each parameter, in one step. With a quarter of it, MNIST and digits take 1.5 times the
# steps for the same labels and held-out score.
_FROZEN_TOLERANCE = 4e-3
# Values in X, for restarts to run side by side. With fewer they are mostly Python, and with more
# each pass keeps the cores busy.
_SIDE_BY_SIDE = 1000, 100_000


class Start(NamedTuple):
    """How to begin. Given parameters replace those that the method finds."""

    method: str = "auto"  # or "labels", or a key of `starts.NAMED`
    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None  # in the layout's shape


class Listener:
    """Hears how a fit is going."""

    report: loop.Report | None = None

    def began(self, attempt: int) -> None:
        pass

    def starting(self) -> AbstractContextManager[object]:
        """Entered while the start is found."""
        return nullcontext()

    def ended(self, fit: Fit) -> None:
        pass


class Settings(NamedTuple):
    n_components: int
    start: Start = Start()
    tol: float | None = None  # None accelerates EM, and chooses when to stop
    max_iter: int = 1000
    n_init: int = 1
    listener: Listener = Listener()

    @property
    def stops_early(self) -> bool:
        """Whether they may be meant to."""
        return self.tol is not None or self.max_iter < SETTLING_STEPS


def check_observed(data: Source, where: str = "") -> None:
    """Refuse a column with no values."""
    if data.survey.has_gaps and not np.all(data.survey.observed):
        column = column_name(int(np.argmin(data.survey.observed)), data.names)
        raise ValueError(f"Input X has no observed value in {column}{where}: all of it is NaN.")


def check_enough(data: Source, n_components: int) -> None:
    """What the rows of a whole fit must satisfy."""
    if data.size < 2:
        raise ValueError("Found 1 sample with positive weight, while a minimum of 2 is required.")
    if data.size < n_components:
        raise ValueError(
            "Expected n_samples >= n_components but got "
            f"n_components = {n_components}, n_samples = {data.survey.rows}"
        )
    check_observed(data)


def _unfitted(mixture: Mixture, data: Source) -> Fit:
    return Fit(mixture, Stats.implied_by(mixture, data.survey.weight), [], False)


def _free_stats(
    problem: Problem, settings: Settings, random: np.random.RandomState, size: int
) -> Stats:
    """For this many components, whatever labels and fixed values say."""
    (method, _, means, _) = settings.start
    if method == "labels":
        stats = starts.from_labels(problem.summary.complete, size, problem.objective.layout)
    elif method != "auto":
        stats = starts.named(problem, method, size, random)
    elif means is not None:
        stats = starts.around_means(problem, means)
    else:
        stops_early = settings.stops_early
        stats = race.automatic(problem.plain(), size, random, stops_early)
        if ERRORS in problem.source.extras and size > 1:
            options = [stats, *precise.starts(problem, size, random, stops_early)]
            stats = race.played_off(ranking.searched(problem.unanchored()), options, stops_early)
    if problem.objective.has_noise and not stats.noise:
        return stats._replace(noise=stats.weight * FIRST_NOISE / (1 - FIRST_NOISE))
    return stats


def _first_stats(problem: Problem, settings: Settings, random: np.random.RandomState) -> Stats:
    search, size = partial(_free_stats, problem, settings, random), settings.n_components
    if not problem.is_anchored or settings.start.method == "labels":
        return search(size)
    if settings.start.means is not None:
        return search(size)
    options = anchors.starts(problem, search, size)
    return race.played_off(ranking.searched(problem), options, settings.stops_early)


def _begin(problem: Problem, settings: Settings, random: np.random.RandomState) -> Fit | Stats:
    """The first mixture, as a fit of no iterations; or statistics that EM can start from."""
    (_, weights, means, covariances) = settings.start
    objective = problem.objective
    if weights is not None and means is not None and covariances is not None:
        found = Mixture.build(objective.layout, weights, means, covariances)
        return _unfitted(objective.imposed(found), problem.source)
    stats = _first_stats(problem, settings, random)
    if weights is None and means is None and covariances is None and settings.max_iter:
        return stats
    if covariances is None:
        found = objective.update(stats)
    else:
        shares = stats.counts / stats.counts.sum()
        found = Mixture.build(objective.layout, shares, stats.means, covariances)
    if weights is not None:
        found = found._replace(weights=weights, log_weights=logarithms(weights), has_axes=False)
    found = found if means is None else found._replace(means=means)
    return Fit(objective.imposed(found), stats, [], False)


def converge(
    problem: Problem, start: Mixture | Stats, settings: Settings, last_bound: float = -math.inf
) -> Fit:
    """Plain EM for a numeric `tol`. Otherwise accelerated EM that does not rest on a saddle."""
    data, objective, max_iter = problem.source, problem.objective, settings.max_iter
    report = settings.listener.report
    if settings.tol is not None:
        return loop.run(problem, start, Stopping(settings.tol, max_iter, False, last_bound, report))
    size, d = start.means.shape
    unshared = objective.n_parameters(size, d) - objective.covariance.n_parameters(0, d)
    if objective.is_likelihood and (crowding := projection.crowding(problem, unshared)):
        # Rows move one by one, so there is no slow drift to jump along.
        stopping = Stopping(_FROZEN_TOLERANCE * crowding, max_iter, False, last_bound, report, True)
        return loop.run(problem, start, stopping)
    tol = tolerance(data.size, objective.n_parameters(size, d))
    stopping = Stopping(tol * objective.bound_per_row(data.survey.weight), max_iter)
    fit = loop.run(problem, start, stopping._replace(last_bound=last_bound, report=report))
    while fit.converged and (better := _escape(problem, fit, stopping)):
        if (done := len(fit.bounds)) == max_iter:
            return fit._replace(converged=False)
        later = report and partial(_renumbered, report, done)
        rest = loop.run(
            problem, better, Stopping(stopping.tol, max_iter - done, True, fit.bound, later)
        )
        fit = rest._replace(bounds=fit.bounds + rest.bounds)
    return fit


def _renumbered(
    report: loop.Report, done: int, iteration: int, bound: float, change: float
) -> None:
    report(done + iteration, bound, change)


def _escape(problem: Problem, fit: Fit, stopping: Stopping) -> Mixture | None:
    """A better mixture that EM's own steps would take very long to reach, or never.

    It counts as one iteration, as an accepted jump does.
    """
    for stats in moves.escapes(problem, fit):
        with suppress(IllDefinedError):
            trial = loop.run(problem, stats, stopping)
            if trial.bound > fit.bound + stopping.tol and ranking.is_better(problem, trial, fit):
                return trial.mixture
    return None


def continued(problem: Problem, settings: Settings, start: Mixture, last_bound: float) -> Fit:
    """From an earlier fit's mixture."""
    settings.listener.began(0)
    start = problem.objective.imposed(start)
    if not settings.max_iter:
        return _unfitted(start, problem.source)
    settings.listener.ended(fit := converge(problem, start, settings, last_bound))
    return fit


def best_fit(problem: Problem, settings: Settings, random: np.random.RandomState) -> Fit:
    return pinching.unpinched(problem, lambda each: _best_attempt(each, settings, random))


def _attempt(
    problem: Problem, settings: Settings, numbered: tuple[int, np.random.RandomState]
) -> Fit:
    number, random = numbered
    settings.listener.began(number)
    with settings.listener.starting():
        fit = _begin(problem, settings, random)
    if isinstance(fit, Stats) or settings.max_iter:
        start = fit if isinstance(fit, Stats) else fit.mixture
        settings.listener.ended(fit := converge(problem, start, settings))
    return fit


def _attempts(problem: Problem, settings: Settings, random: np.random.RandomState) -> Iterator[Fit]:
    """scikit-learn's starts draw from one generator in turn. Automatic ones have one each, so that
    small fits can share the cores. The first is a single fit's either way."""
    count, workers = 1 if settings.start.method == "labels" else settings.n_init, 1
    generators = [random] * count
    if count > 1 and settings.start.method == "auto":
        seed = copy.deepcopy(random).randint(2**31)
        generators[1:] = (np.random.RandomState([seed, i]) for i in range(1, count))
        data = problem.source
        is_small = data.block and _SIDE_BY_SIDE[0] < data.n * data.d < _SIDE_BY_SIDE[1]
        if is_small and not settings.listener.report and count >= threads.available():
            workers = threads.available()
    return threads.each(partial(_attempt, problem, settings), list(enumerate(generators)), workers)


def _best_attempt(problem: Problem, settings: Settings, random: np.random.RandomState) -> Fit:
    """Of `n_init`. With scikit-learn's start and regulariser, they are compared as it does."""
    is_ranked = settings.start.method == "auto" or problem.objective.regulariser.clamps
    attempts = _attempts(problem, settings, random)
    best = next(attempts)
    for fit in attempts:
        if not settings.max_iter:
            best = fit
        elif is_ranked:
            best = fit if ranking.is_better(problem, fit, best) else best
        elif fit.bound > best.bound + 1e-14 * abs(best.bound):  # rounding does not break a tie
            best = fit
    return best
