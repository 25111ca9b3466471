"""When EM stops, and how it is hurried."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .likelihood import Likelihood
from .mixture import Mixture, diagonals
from .stats import Stats


class Step(NamedTuple):
    bound: float
    stats: Stats
    mixture: Mixture  # updated from the stats


class Pace:
    """scikit-learn's rule: plain steps, until one changes the bound by less than `tol`."""

    def __init__(self, tol: float, last_bound: float = -math.inf) -> None:
        self.tol, self.last_bound = tol, last_bound
        self.bounds: list[float] = []

    def jump(self, objective: Likelihood, step_from: Callable[[Mixture], Step]) -> Step | None:
        """A step from somewhere better than the last update, if there is one."""
        return None

    def record(self, step: Step) -> tuple[Step, bool]:
        """The step to go on from, and whether EM has converged."""
        change, self.last_bound = step.bound - self.last_bound, step.bound
        self.bounds.append(step.bound)
        return step, abs(change) < self.tol


def tolerance(size: float, n_parameters: int) -> float:
    """The gain per row that is not worth waiting for, with `size` observations.

    A fit beats the true parameters by n_parameters / 2 nats through chance alone, so a small part
    of that is lost in the noise. Small data is cheap, and is fitted to a hundredth of a nat.
    """
    nats = min(0.02 * n_parameters, 0.01 * max(1.0, size / 1000) ** 2)
    return max(nats / size, 1e-6)


class Accelerated(Pace):
    """SQUAREM (Varadhan and Roland, 2008), until the gain still to come is below `tol`.

    It extrapolates statistics and not parameters, so that every point is an M step's output and
    obeys the model's constraints. A jump that lowers the bound is not taken.
    """

    def __init__(self, tol: float, last_bound: float = -math.inf) -> None:
        super().__init__(tol, last_bound)
        self.cycle: list[Step] = []  # plain steps, each from the one before
        self.kept: list[Step] = []  # the last two on the record
        self.ends: list[float] = []  # the bound at the end of each cycle
        self.lengths: list[float] = []  # each cycle's estimate of 1 / (1 - rate of convergence)
        self.longest = 4.0
        self.plain_since_jump = 0

    def record(self, step: Step) -> tuple[Step, bool]:
        gain = step.bound - self.last_bound
        self.plain_since_jump += 1
        if gain < 0 and self.plain_since_jump > 2:
            # With a regulariser, or at rounding level, EM can lose likelihood: this is its peak.
            return self.kept[0], True
        # A start or a jump can be less regularised than any update, and so more likely.
        while self.bounds and self.bounds[-1] > step.bound:
            self.bounds.pop()
        super().record(step)
        self.kept = [*self.kept[-1:], step]
        self.cycle.append(step)
        if abs(gain) < 1e-5 * self.tol:
            return step, True
        if len(self.cycle) < 3:
            return step, False
        self.path = _Path(self.cycle)
        self.lengths.append(self.path.length)
        self.ends.append(step.bound)
        # Gains that shrink by rate^2 a step sum to gain * length / 2. The slowest direction may
        # not show in one cycle, so the jumps of the last two must have found nothing either.
        to_come = gain * max(self.lengths[-3:]) / 2
        if len(self.ends) < 3:
            return step, to_come < 1e-2 * self.tol
        return step, max(to_come, step.bound - self.ends[-3]) < self.tol

    def jump(self, objective: Likelihood, step_from: Callable[[Mixture], Step]) -> Step | None:
        if len(self.cycle) < 3:
            return None
        cycle, self.cycle = self.cycle, self.cycle[-1:]
        length = min(self.lengths[-1], self.longest)
        while length > 1.2:
            stats = self.path.at(length)
            if stats.counts.min() >= 0 and (diagonals(stats.scatters) >= 0).all():
                try:
                    mixture = objective.update(stats, cycle[-1].mixture)
                except ValueError:
                    length = (length + 1) / 2
                    continue
                try:
                    step = step_from(mixture)
                except ValueError:
                    break
                if step.bound < self.last_bound:
                    self.longest = max(2.0, length / 2)
                    break
                if length == self.longest:
                    self.longest *= 4
                self.cycle, self.plain_since_jump = [], 0
                return step
            length = (length + 1) / 2
        return None


def _packed(stats: Stats) -> np.ndarray:
    return np.concatenate([stats.counts, stats.means.ravel(), stats.scatters.ravel()])


class _Path:
    """Three successive statistics s0, s1, s2 as a curve that can be followed further."""

    def __init__(self, cycle: list[Step]) -> None:
        self.last = last = cycle[-1].stats
        s0, s1, self.end = (_packed(step.stats) for step in cycle)
        self.step = self.end - s1
        self.bend = self.step - (s1 - s0)
        # Lengths are measured in about the Fisher metric, so that no column's units matter.
        mixture, (n_components, d) = cycle[-1].mixture, last.means.shape
        counts = np.maximum(last.counts, 1e-6 * last.counts.max())[:, None]
        variances, at = diagonals(mixture.covariances), n_components * (1 + d)
        pooled = counts if len(variances) == n_components else counts.sum()
        norms = []
        for change in self.step - self.bend, self.bend:
            means = change[n_components:at].reshape(n_components, d)
            spreads = diagonals(change[at:].reshape(last.scatters.shape)) / variances
            per_component = change[:n_components, None] ** 2 / d / counts + means**2 * counts / variances
            norms.append(per_component.sum() + (spreads**2 / pooled).sum())
        self.length = math.sqrt(norms[0] / max(norms[1], 1e-16 * norms[0], 1e-300))

    def at(self, length: float) -> Stats:
        """s0 + 2 length (s1 - s0) + length^2 (s2 - 2 s1 + s0), written from s2."""
        values = self.end + (2 * (length - 1)) * self.step + (length - 1) ** 2 * self.bend
        n_components, d = self.last.means.shape
        counts, means = values[:n_components], values[n_components : n_components * (1 + d)]
        scatters = values[n_components * (1 + d) :].reshape(self.last.scatters.shape)
        return Stats(0.0, False, counts, means.reshape(n_components, d), scatters)
