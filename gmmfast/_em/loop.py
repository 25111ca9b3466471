"""The EM loop. Its steps are compiled, in `solver.loop`, and there are two ways to drive them.

On rows in memory the compiled loop makes the passes too. Otherwise Python makes them.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from .._kernels import threads
from .._kernels.compiler.workspace import Blueprint, Place
from .._kernels.passes.plan import Program, Shape, size_class
from .._kernels.passes.sweep import Carried, rows_of
from .._kernels.passes.tiles import Sweep
from .._kernels.solver import accumulation as estep
from .._kernels.solver import iteration as loop
from .._model.layout import ILL_DEFINED, IllDefinedError
from .._model.mixture import Mixture
from .._model.stats import Stats
from .covariance import CovarianceModel
from .exchange import Builder, Solver
from .passes import OVERFLOW, fields_of
from .problem import Problem

Report = Callable[[int, float, float], None]  # the iteration, its bound, and the change in it


class Stopping(NamedTuple):
    tol: float  # in the units of the objective's bound
    max_iter: int
    is_accelerated: bool = True  # otherwise plain steps, and scikit-learn's rule
    last_bound: float = -math.inf
    report: Report | None = None


class Fit(NamedTuple):
    mixture: Mixture
    stats: Stats  # that the mixture was estimated from
    bounds: list[float]
    converged: bool
    coincident: tuple[tuple[int, int], ...] = ()  # pairs of components, after accelerated EM

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf


@lru_cache(maxsize=256)
def _blueprint(
    covariance: CovarianceModel,
    shape: Shape,
    program: Program | None,
    is_accelerated: bool,
    workers: int,
) -> tuple[Blueprint, Place]:
    build, size = Builder(shape.d, workers), shape.n_components
    objective = build.objective(covariance, build.scratch(covariance, size))
    passes = (
        build.estep(shape, program, covariance.layout) if program else build.record(estep.EStep)
    )
    return build.blueprint, build.run(
        covariance, size, is_accelerated, objective=objective, estep=passes
    )


class _Run:
    def __init__(self, problem: Problem, start: Mixture | Stats, stopping: Stopping) -> None:
        self.problem, self.stopping, self.bounds = problem, stopping, list[float]()
        source, objective, (size, d) = problem.source, problem.objective, start.means.shape
        self.program = (
            problem.estep.compiled(objective.layout, size) if objective.is_compiled else None
        )
        rows, dtype = (
            (source.n, source.block.X.dtype) if self.program and source.block else (0, source.dtype)
        )
        self.work = objective.work(size, d) + (
            rows * self.program.row_work(size, d) if self.program else 0
        )
        shape = Shape(size_class(rows), d, size, dtype)
        workers = threads.workers_for(max(rows, size * d), self.work)
        plan = _blueprint(
            objective.covariance, shape, self.program, stopping.is_accelerated, workers
        )
        self.solver = solver = Solver(*plan, objective.layout, d)
        self.state = state = solver.record(loop.Run, solver.root)
        self.team = solver.team_of(state.objective)
        passes = solver.record(estep.EStep, state.estep)
        weight = source.survey.weight
        solver.load_objective(state.objective, objective.options)
        self.step = loop.ITERATE
        if isinstance(start, Stats) and self.program and not objective.covariance.is_constrained:
            solver.load_stats(state.kept_stats, start)  # its M step needs no workspace of its own
            self.step, state.proposal = loop.START, state.kept_stats
        else:
            self.start = objective.update(start) if isinstance(start, Stats) else start
            solver.load_mixture(state.mixture, self.start)
        passes.weight, state.bound_per_nat = weight, objective.bound_per_row(weight) / weight
        state.tol, state.max_iter = stopping.tol, min(stopping.max_iter, 1 << 62)
        state.is_accelerated, state.last_bound = stopping.is_accelerated, stopping.last_bound
        if self.program and source.block:
            self.sweep = solver.record(Sweep, passes.sweep).set(n=rows)
            rows_of(self.sweep, source.block.X, source.block.weights)
            self.sweep.set(**fields_of(source.block))

    def take(self, step: int, work: float = 0) -> None:
        """Then read any new bounds."""
        threads.launch(self.team, work, loop.take_step.address(), self.solver.root, step)
        state, bounds, report = self.state, self.bounds, self.stopping.report
        if state.status == loop.ILL_DEFINED:
            raise IllDefinedError(ILL_DEFINED)
        if state.status == loop.OVERFLOWED:
            raise ValueError(OVERFLOW)
        if (done := len(bounds)) < state.n_iter:
            first, before = done % loop.RING, bounds[-1] if bounds else self.stopping.last_bound
            bounds += self.solver.at(state.bounds + 8 * first, state.n_iter - done).tolist()
            if report:
                report(len(bounds), bounds[-1], bounds[-1] - before)

    def in_kernel(self) -> Fit:
        state = self.state
        steps = 1 if self.stopping.report else max(1, int(threads.WORK_PER_CALL / self.work / 2))
        while state.status == loop.RUNNING:
            state.pause = state.n_iter + min(steps, loop.RING - state.n_iter % loop.RING)
            self.take(self.step, self.work)
            self.step = loop.ITERATE
        return self.fit(self.solver.mixture(state.mixture))

    def with_passes(self) -> Fit:
        state, solver, carried = self.state, self.solver, Carried()
        while state.status == loop.RUNNING:
            mixture = solver.mixture(state.mixture, copies=False)
            solver.load_stats(state.stats, self.problem.estep.accumulate(mixture, None, carried))
            self.take(loop.ADVANCE, self.work)
        return self.fit(solver.mixture(state.mixture))

    def with_objective(self) -> Fit:
        """Python makes the M steps as well. Each is made only if it is wanted."""
        state, solver, (passes, objective, _) = self.state, self.solver, self.problem
        carried, mixture = Carried(), self.start
        while state.status == loop.RUNNING:
            stats, before = passes.accumulate(mixture, None, carried), state.n_iter
            update = cache(partial(objective.update, stats, mixture))
            state.bound = objective.bound(stats, mixture, update, passes.source.survey.weight)
            solver.load_stats(state.stats, stats)
            self.take(loop.ACCEPT)
            if state.n_iter > before:
                kept, kept_update = mixture, update
            found = kept if state.at_peak else None
            while found is None:
                self.take(loop.PROPOSE)
                jump = solver.read_stats(state.jump) if state.has_jumped else None
                found = objective.estimate(jump, kept) if jump else kept_update()
            solver.load_mixture(state.mixture, mixture := found)
        return self.fit(mixture)

    def fit(self, mixture: Mixture) -> Fit:
        state, pairs = self.state, list[tuple[int, int]]()
        if state.is_accelerated and state.status == loop.CONVERGED:
            self.take(loop.PAIR)
            partners = self.solver.at(state.partners, len(mixture.weights), dtype=np.int64)
            pairs = [(a, b) for a, b in enumerate(partners.tolist()) if a < b]
        stats = self.solver.read_stats(state.kept_stats)
        return Fit(mixture, stats, self.bounds, state.status == loop.CONVERGED, tuple(pairs))


def run(problem: Problem, start: Mixture | Stats, stopping: Stopping) -> Fit:
    """Iterate E then M from `start`, or from its M step, at least once."""
    state = _Run(problem, start, stopping)
    if state.program:
        return state.in_kernel()
    return state.with_passes() if problem.objective.is_compiled else state.with_objective()
