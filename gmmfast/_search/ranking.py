"""Comparing whole fits by their earned likelihood, which `solver.earned` defines."""

import ctypes
from functools import lru_cache

import numpy as np

from .._data.columns import Columns
from .._data.sources import ERRORS
from .._em import regulariser
from .._em.covariance import CovarianceModel
from .._em.exchange import Builder, Solver, stats_record
from .._em.loop import Fit
from .._em.problem import Problem
from .._kernels import threads
from .._kernels.compiler.records import Address
from .._kernels.compiler.workspace import Blueprint, Place
from .._kernels.solver import model
from .._kernels.solver import optimism as earned
from .._kernels.solver import scales as columns


def searched(problem: Problem) -> Problem:
    """The problem that the search runs on and that fits are ranked in.

    A numeric `reg_covar` serves there as a floor. Added, it would make each run's likelihood depend
    on how much of it the run had evaded.
    """
    if not (floor := problem.objective.regulariser).clamps:
        least = regulariser.automatic(problem.summary, problem.objective.layout)
        floor = least._replace(floor=np.maximum(least.floor, floor.floor))
    return problem._replace(objective=problem.objective.searched(floor))


def load_columns(solver: Solver, address: Address, described: Columns) -> None:
    record = solver.record(columns.Columns, address)
    solver.at(record.middles, *described.table.shape)[:] = described.table
    record.repeats = described.repeats


@lru_cache(maxsize=256)
def _blueprint(covariance: CovarianceModel, size: int, d: int) -> tuple[Blueprint, Place]:
    build = Builder(d, 1)
    objective = build.objective(covariance, build.scratch(covariance, 1))
    described = columns.lay_out_columns(build.blueprint, d)
    return build.blueprint, build.record(
        earned.Ranking, objective=objective, columns=described, rows=build.array(size)
    )


def unearned_by(problem: Problem, fit: Fit) -> float:
    """Nats, of a fit of all the rows, in a `searched` problem. The corrections are for plain
    estimates of the covariances: not for a prior's, nor for those behind measurement errors."""
    if problem.objective.has_prior or ERRORS in problem.source.extras:
        return 0.0
    objective, (size, d) = problem.objective, fit.mixture.means.shape
    solver = Solver(*_blueprint(objective.covariance, size, d), objective.layout, d)
    job = solver.record(earned.Ranking, solver.root)
    solver.load_objective(job.objective, objective.options)
    load_columns(solver, job.columns, problem.summary.columns)
    records = model.Mixture().set(factors=fit.mixture.factors), stats_record(fit.stats)
    team, arguments = solver.team_of(job.objective), map(ctypes.addressof, records)
    threads.launch(
        team, objective.work(size, d), earned.rank_once.address(), solver.root, *arguments
    )
    return job.unearned


def earned_by(problem: Problem, fit: Fit) -> float:
    """Nats, of a fit of the problem itself. A prior does not count: see `Problem.plain`."""
    weight, objective = problem.source.survey.weight, problem.objective
    bound = fit.bound * (weight / objective.bound_per_row(weight))
    nats = fit.stats.log_likelihood if objective.has_prior else bound
    return nats - unearned_by(searched(problem), fit)


def is_better(problem: Problem, fit: Fit, other: Fit) -> bool:
    """Rounding does not break a tie."""
    new, old = earned_by(problem, fit), earned_by(problem, other)
    return new > old + 1e-14 * abs(old)
