"""Comparing whole fits by their adjusted likelihood, which `solver.optimism` defines."""

import numpy as np

from .._em import Fit, Problem, regulariser


def searched(problem: Problem) -> Problem:
    """The problem that the search runs on and that fits are ranked in.

    A numeric `reg_covar` serves there as a floor. Added, it would make each run's likelihood depend
    on how much of it the run had evaded.
    """
    if not (floor := problem.objective.regulariser).clamps:
        least = regulariser.automatic(problem.summary, problem.objective.layout)
        floor = least._replace(floor=np.maximum(least.floor, floor.floor))
    return problem._replace(objective=problem.objective.searched(floor)).on_its_rows()


def optimism_of(problem: Problem, fit: Fit) -> float:
    """Nats, of a fit of all the rows."""
    return searched(problem).objective.optimism(fit.mixture, fit.stats)


def adjusted_likelihood(problem: Problem, fit: Fit) -> float:
    """Nats, of a fit of the problem itself. A prior does not count: see `Problem.plain`."""
    weight, objective = problem.source.survey.weight, problem.objective
    bound = fit.bound * (weight / objective.bound_per_row(weight))
    nats = fit.stats.log_likelihood if objective.has_prior else bound
    return nats - optimism_of(problem, fit)


def is_better(problem: Problem, fit: Fit, other: Fit) -> bool:
    """Rounding does not break a tie."""
    new, old = adjusted_likelihood(problem, fit), adjusted_likelihood(problem, other)
    return new > old + 1e-14 * abs(old)
