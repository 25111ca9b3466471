"""The EM loop."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._model.mixture import Mixture
from .._model.stats import Stats
from .problem import Problem
from .stopping import Step, StoppingRule

Report = Callable[[int, float, float], None]  # the iteration, its bound, and the change in it


class Fit(NamedTuple):
    mixture: Mixture
    stats: Stats  # that the mixture was estimated from
    bounds: list[float]
    converged: bool

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf


def run(
    problem: Problem,
    start: Mixture,
    rule: StoppingRule,
    max_iter: int,
    report: Report | None = None,
) -> Fit:
    """Iterate E then M from `start`, at least once. The rule picks each next mixture."""
    mixture, weight = start, problem.source.survey.weight
    while True:
        before = rule.last_bound
        step = Step(problem.objective, mixture, problem.estep.accumulate(mixture), weight)
        if rule.accept(step) and report:
            report(len(rule.bounds), step.bound, step.bound - before)
        if rule.converged or len(rule.bounds) >= max_iter:
            break
        mixture = rule.next_mixture()
    assert rule.kept is not None
    mixture = rule.kept.mixture if rule.at_peak else rule.kept.updated()
    return Fit(mixture, rule.kept.stats, rule.bounds, rule.converged)
