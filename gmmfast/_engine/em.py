"""The EM loop."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .data.sources import Source
from .mixture import Mixture
from .pace import Pace, Step
from .passes import accumulate
from .stats import Stats
from .updates.likelihood import Likelihood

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
        if self.stats is None:
            return np.zeros(len(self.mixture.weights), bool)
        return objective.collapsed(self.stats)


def run(
    data: Source, objective: Likelihood, start: Mixture, pace: Pace, max_iter: int,
    report: Report | None = None,
) -> Fit:  # fmt: skip
    """Iterate E then M from `start`. The pace picks each next mixture, and says when to stop."""
    if max_iter == 0:
        return Fit(start, None, [], False)
    mixture, weight = start, data.survey.weight
    while True:
        before = pace.last_bound
        step = Step(objective, mixture, accumulate(data, mixture), weight)
        if pace.judge(step) and report:
            report(len(pace.bounds), step.bound, step.bound - before)
        if pace.converged or len(pace.bounds) >= max_iter:
            break
        mixture = pace.next_mixture()
    assert pace.kept is not None
    mixture = pace.kept.mixture if pace.at_peak else pace.kept.updated()
    return Fit(mixture, pace.kept.stats, pace.bounds, pace.converged)
