"""The one fit: find a start, converge from it, and keep the best of several attempts.

`GaussianMixture.fit`, the cells of `select`, the sets of `fit_many`, folds, classes and resamples
all come here. `starts` finds the start; by default that is `automatic`'s sample, starts and moves.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from .._data import Source
from .._data.sources import column_name
from .._em import Fit, Problem, Stopping, loop
from .._kernels import threads
from .._kernels.solver.iteration import tolerance
from .._model import IllDefinedError, Mixture, Stats
from . import moves, pinching, projection, ranking, starts
from .fit_settings import Settings

# Nats for each parameter, in one step. With a quarter of it, MNIST and digits take 1.5 times the
# steps for the same labels and held-out score.
_FROZEN_TOLERANCE = 4e-3
# A rough fit only has to show how a model compares with others. These are nats a row, and steps.
_ROUGH_TOLERANCE, _ROUGH_STEPS = 2e-3, 12
# Values in X, for restarts to run side by side. With fewer they are mostly Python, and with more
# each pass keeps the cores busy.
_SIDE_BY_SIDE = 1000, 100_000


def fit(problem: Problem, settings: Settings, random: np.random.RandomState) -> Fit:
    """Return the best of `n_init` attempts."""
    return pinching.unpinched(problem, lambda each: _best(each, settings, random))


def _attempt(
    problem: Problem, settings: Settings, numbered: tuple[int, np.random.RandomState]
) -> Fit:
    number, random = numbered
    if number:  # a converged rival would beat every fresh start, and so every attempt would be one
        settings = settings._replace(start=settings.start._replace(rivals=(), attempt=number))
    settings.listener.began(number)
    with settings.listener.starting():
        start = starts.find(problem, settings, random)
    if not settings.max_iter:
        return _unfitted(problem, start)
    found = converge(problem, start, settings)
    while better := _moved(problem, found, settings):
        found = better
    settings.listener.ended(found)
    return found


def converge(problem: Problem, start: Mixture | Stats, settings: Settings) -> Fit:
    """Run EM until it stops: plain EM for a numeric `tol`, and otherwise accelerated EM."""
    return loop.run(problem, start, stopping_for(problem, settings))


def stopping_for(problem: Problem, settings: Settings) -> Stopping:
    objective, size, d = problem.objective, settings.n_components, problem.source.d
    plain = Stopping(0.0, settings.max_iter, False, settings.last_bound, settings.listener.report)
    if settings.tol is not None:
        return plain._replace(tol=settings.tol)
    count = objective.n_parameters(size, d)
    crowding = projection.crowding(problem, count - objective.covariance.n_parameters(0, d))
    if crowding and objective.is_likelihood:
        # Rows move one by one, so there is no slow drift to jump along.
        return plain._replace(tol=_FROZEN_TOLERANCE * crowding, is_frozen=True)
    if settings.is_rough:
        return plain._replace(tol=_ROUGH_TOLERANCE, max_iter=_ROUGH_STEPS)
    tol = tolerance(problem.summary.observations, count)
    tol *= objective.bound_per_row(problem.source.survey.weight)
    return plain._replace(tol=tol, is_accelerated=True)


def _unfitted(problem: Problem, start: Mixture | Stats) -> Fit:
    """Return a start as a fit of no iterations."""
    if isinstance(start, Stats):
        return Fit(problem.objective.imposed(problem.objective.update(start)), start, [], False)
    return Fit(start, Stats.implied_by(start, problem.source.survey.weight), [], False)


def _moved(problem: Problem, found: Fit, settings: Settings) -> Fit | None:
    """Return a better fit that EM's own steps would reach very slowly, or never.

    The move and the run after it count as one iteration, as an accepted jump does.
    """
    has_room = found.converged and len(found.bounds) < settings.max_iter
    if not has_room or settings.tol is not None or settings.is_rough:
        return None
    for stats in moves.proposals(problem, found, settings.start.is_searched):
        stopping = stopping_for(problem, settings)._replace(last_bound=-math.inf, report=None)
        with suppress(IllDefinedError):
            trial = loop.run(problem, stats, stopping)
            gain = trial.bound - found.bound
            if gain > stopping.tol and ranking.is_better(problem, trial, found):
                if report := settings.listener.report:
                    report(len(found.bounds) + 1, trial.bound, gain)
                return trial._replace(bounds=[*found.bounds, trial.bound])
    return None


def _attempts(problem: Problem, settings: Settings, random: np.random.RandomState) -> Iterator[Fit]:
    """Yield a fit for each of `n_init`. The first is what a single fit would be.

    scikit-learn's starts draw from one generator in turn. Automatic ones have one each, so that
    small fits can share the cores.
    """
    count = settings.n_init if settings.start.is_random else 1
    generators, workers = [random] * count, 1
    if count > 1 and settings.start.method == "auto":
        seed = copy.deepcopy(random).randint(2**31)
        generators[1:] = (np.random.RandomState([seed, i]) for i in range(1, count))
        data = problem.source
        is_small = data.block and _SIDE_BY_SIDE[0] < data.n * data.d < _SIDE_BY_SIDE[1]
        if is_small and not settings.listener.report and count >= threads.available():
            workers = threads.available()
    return threads.each(partial(_attempt, problem, settings), list(enumerate(generators)), workers)


def _best(problem: Problem, settings: Settings, random: np.random.RandomState) -> Fit:
    """With scikit-learn's start and regulariser, attempts are compared as it compares them."""
    is_ranked = settings.start.method == "auto" or problem.objective.regulariser.clamps
    attempts = _attempts(problem, settings, random)
    best = next(attempts)
    for found in attempts:
        if not settings.max_iter:
            best = found
        elif is_ranked:
            best = found if ranking.is_better(problem, found, best) else best
        elif found.bound > best.bound + 1e-14 * abs(best.bound):  # rounding does not break a tie
            best = found
    return best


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
