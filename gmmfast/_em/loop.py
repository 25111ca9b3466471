"""The EM loop. Its steps are compiled, in `solver.iteration`, and there are two ways to drive them.

On rows in memory the compiled loop makes the passes too. Otherwise Python makes them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._kernels import APART, Sizes, new, size_class, threads
from .._kernels.solver import iteration
from .._model import ILL_DEFINED, IllDefinedError, Mixture, Stats
from .estep import Tiled
from .objective import Objective
from .passes import OVERFLOW
from .problem import Problem
from .sweep import PassCache, lend_rows

_ALL_NOISE = (
    "The noise has taken every row from the components. Give noise a lower density, or 'uniform'."
)
Report = Callable[[int, float, float], None]  # the iteration, its bound, and the change in it


class Stopping(NamedTuple):
    tol: float  # in the units of the objective's bound
    max_iter: int
    is_accelerated: bool = True  # otherwise plain steps, and scikit-learn's rule
    last_bound: float = -math.inf
    report: Report | None = None
    # Plain steps where rows can hardly move. They end at once if the first pass moves none, and
    # they use up a start that is large statistics.
    is_frozen: bool = False


class Fit(NamedTuple):
    mixture: Mixture
    stats: Stats  # that the mixture was estimated from
    bounds: list[float]
    converged: bool
    collapsed: np.ndarray | None = None  # these two: see `reviewed`
    optimism: float = 0.0

    def reviewed(self, objective: Objective) -> "Fit":
        """With what is collapsed, in place of the scatters: those can be large."""
        if self.collapsed is not None:
            return self
        collapsed, nats = objective.review(self.stats, self.mixture)
        stats = self.stats._replace(scatters=np.empty(0))
        return self._replace(stats=stats, collapsed=collapsed, optimism=nats)

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf


def _can_be_in_place(problem: Problem, start: Mixture | Stats) -> bool:
    """With one mixture and one set of statistics, where there would be two of each."""
    is_large = isinstance(start, Stats) and start.scatters.nbytes >= APART
    is_plain = isinstance(problem.estep, Tiled) and not problem.objective.options
    return is_large and is_plain and problem.objective.covariance.name == "VVV"


class _Driver:
    def __init__(self, problem: Problem, start: Mixture | Stats, stopping: Stopping) -> None:
        self.problem = problem
        self.stopping = stopping
        self.bounds = list[float]()
        source, objective = problem.source, problem.objective
        size, d = start.means.shape
        self.is_in_place = stopping.is_frozen and _can_be_in_place(problem, start)
        self.program = None if self.is_in_place else problem.estep.compiled(objective.layout, size)
        rows = source.n if self.program else 0
        self.work = objective.work(size, d) + (
            rows * self.program.row_work(size, d) if self.program else 0
        )
        workers = threads.workers_for(max(rows, size * d), self.work)
        sizes = Sizes(
            d,
            size,
            workers,
            objective.covariance,
            size_class(rows),
            self.program,
            None,
            source.dtype,
            stopping.is_accelerated,
            self.is_in_place,
        )
        self.state = state = new(iteration.Run, sizes)
        objective.load(state.objective)
        self.start_work = objective.work(size, d, is_cold=True)
        if isinstance(start, Stats):
            state.given_stats = start
            if self.is_in_place:
                state.kept = state.mixture.set(covariances=start.scatters)
            self.step = iteration.FROM_STATS
        else:
            state.given_mixture = start
            self.step = iteration.FROM_MIXTURE
        weight = source.survey.weight
        state.bound_per_nat = objective.bound_per_row(weight) / weight
        state.tol = stopping.tol
        state.max_iter = min(stopping.max_iter, 1 << 62)
        state.is_accelerated = stopping.is_accelerated
        state.may_rest = stopping.is_accelerated or stopping.is_frozen
        state.last_bound = stopping.last_bound
        if self.program and (block := source.block):
            lend_rows(state.rows, block, weight)
        else:
            state.rows.weight = weight

    def take(self, step: int, work: float = 0) -> None:
        """Then read any new bounds."""
        state, bounds = self.state, self.bounds
        threads.launch(iteration.take_step, work, state, step)
        if state.status == iteration.ILL_DEFINED:
            stats = state.kept_stats
            raise IllDefinedError(
                _ALL_NOISE if stats.counts.sum() < 1 < stats.noise else ILL_DEFINED
            )
        if state.status == iteration.OVERFLOWED:
            raise ValueError(OVERFLOW)
        if (done := len(bounds)) < state.n_iter:
            before = bounds[-1] if bounds else self.stopping.last_bound
            bounds += state.bounds[done % iteration.RING :][: state.n_iter - done].tolist()
            if report := self.stopping.report:
                report(len(bounds), bounds[-1], bounds[-1] - before)

    def mixture(self, copies: bool = True) -> Mixture:
        return self.problem.objective.read(self.state.objective, self.state.mixture, copies)

    def in_kernel(self) -> Fit:
        state = self.state
        steps = 1 if self.stopping.report else max(1, int(threads.WORK_PER_CALL / self.work / 2))
        while state.status == iteration.RUNNING:
            state.pause = state.n_iter + min(steps, iteration.RING - state.n_iter % iteration.RING)
            self.take(self.step, self.work + self.start_work)
            self.start_work = 0
            self.step = iteration.ITERATE
        return self.fit()

    def _pass(self, passes: PassCache) -> None:
        state = self.state
        if self.is_in_place:  # the last pass's scatters are freed first
            state.set(given_stats=None)
            state.kept_stats.scatters = state.stats.scatters = None
        mixture = self.mixture(copies=False)
        state.given_stats = self.problem.estep.accumulate(mixture, None, passes, state.has_jumped)

    def with_passes(self) -> Fit:
        state, passes = self.state, PassCache()
        self.take(self.step, self.start_work)
        while state.status == iteration.RUNNING:
            self._pass(passes)
            self.take(iteration.ADVANCE, self.work)
        if self.is_in_place:
            state.kept_stats.scatters = state.given_stats.scatters
        return self.fit()

    def fit(self) -> Fit:
        mixture = self.mixture()
        stats = Stats.of(self.state.kept_stats, mixture.layout)
        return Fit(mixture, stats, self.bounds, self.state.status == iteration.CONVERGED)


def run(problem: Problem, start: Mixture | Stats, stopping: Stopping) -> Fit:
    """Iterate E then M from `start`, or from its M step, at least once."""
    state = _Driver(problem, start, stopping)
    return state.in_kernel() if state.program else state.with_passes()
