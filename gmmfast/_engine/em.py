"""The EM loop."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .likelihood import Likelihood
from .mixture import Mixture
from .pace import Pace, Step
from .passes import accumulate
from .sources import Source
from .stats import Stats

Report = Callable[[int, float, float], None]  # the iteration, its bound, and the change in it


class Fit(NamedTuple):
    mixture: Mixture
    stats: Stats | None  # that the mixture was estimated from; None if nothing was iterated
    bounds: list[float]
    converged: bool

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf

    def collapsed(self, objective: Likelihood) -> np.ndarray:
        """(K,) bool: see `Likelihood.collapsed`."""
        if self.stats is None or self.mixture.held is None:
            return np.zeros(len(self.mixture.weights), bool)
        return objective.collapsed(self.stats, self.mixture)


def run(
    data: Source, objective: Likelihood, start: Mixture, pace: Pace, max_iter: int,
    report: Report | None = None,
) -> Fit:  # fmt: skip
    """Iterate E then M from `start`. The pace may offer jumps, and says when to stop."""
    weight = data.survey.weight

    def step_from(mixture: Mixture) -> Step:
        stats = accumulate(data, mixture)
        updated = objective.update(stats, mixture)
        return Step(objective.bound(stats, mixture, updated, weight), stats, updated)

    mixture, stats, converged = start, None, False
    for _ in range(3 * max_iter):  # an accelerated pace can strike steps from the record
        if converged or len(pace.bounds) >= max_iter:
            break
        before = pace.last_bound
        step = pace.jump(objective, step_from) or step_from(mixture)
        (_, stats, mixture), converged = pace.record(step)
        if report:
            report(len(pace.bounds), pace.last_bound, pace.last_bound - before)
    return Fit(mixture, stats, pace.bounds, converged)
