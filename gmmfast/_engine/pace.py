"""When EM stops, and how it is hurried."""

import math

import numpy as np

from .._kernels import anderson
from .mixture import Mixture, diagonals
from .stats import Stats
from .updates.likelihood import Likelihood

_MEMORY = 7  # steps that an extrapolation combines
_WINDOW = 3  # steps whose gains are summed to judge convergence


class Step:
    """One E step from `mixture`. Its M step is made only if it is wanted."""

    def __init__(
        self, objective: Likelihood, mixture: Mixture, stats: Stats, weight: float
    ) -> None:
        self.objective, self.mixture, self.stats = objective, mixture, stats
        self._updated: Mixture | None = None
        self.bound = objective.bound(stats, mixture, self.updated, weight)

    def updated(self) -> Mixture:
        if self._updated is None:
            self._updated = self.objective.update(self.stats, self.mixture)
        return self._updated


class Pace:
    """scikit-learn's rule: plain steps, until one changes the bound by less than `tol`."""

    def __init__(self, tol: float, last_bound: float = -math.inf) -> None:
        self.tol, self.last_bound, self.converged = tol, last_bound, False
        self.bounds: list[float] = []
        self.kept: Step | None = None  # its update is the answer so far

    def judge(self, step: Step) -> bool:
        """Take in a step; return whether it went on the record."""
        self.converged = abs(step.bound - self.last_bound) < self.tol
        self.kept, self.last_bound = step, step.bound
        self.bounds.append(step.bound)
        return True

    def next_mixture(self) -> Mixture:
        assert self.kept is not None
        return self.kept.updated()


def tolerance(size: float, n_parameters: int) -> float:
    """The gain per row that is not worth waiting for, with `size` observations.

    A fit beats the true parameters by n_parameters / 2 nats through chance alone, so a small part
    of that is lost in the noise. With few parameters the part is far smaller still: one slow
    direction is then a plateau worth crossing, and the last digits take only a few jumps.
    """
    nats = 0.02 * n_parameters * min(1.0, n_parameters / 400) ** 1.5
    return max(min(nats, 0.01 * max(1.0, size / 1000) ** 2) / size, 1e-10)


class Accelerated(Pace):
    """Anderson acceleration, until the gain still to come is below `tol`.

    It extrapolates statistics and not parameters, so that every mixture is an M step's output and
    obeys the model's constraints. A jump that lowers the bound is dropped.
    """

    def __init__(self, tol: float, last_bound: float = -math.inf) -> None:
        super().__init__(tol, last_bound)
        self._outputs = self._aims = np.empty((0, 0))  # rings: see `anderson.History`
        self._newest, self._steps = 0, -1  # the first step has no aim
        self._before: Step | None = None
        self._jumped = self._fell = False
        self._push = 1.0  # times the last move, for a jump along it

    def judge(self, step: Step) -> bool:
        gain = step.bound - self.last_bound
        if gain < 0 and self._jumped:
            self._steps, self._push = 1, 1.0
            return False
        if gain < 0 and self._fell:
            # With a regulariser, or at rounding level, EM itself can lose likelihood. The peak
            # was the mixture that the kept step began from.
            self.kept, self.converged = self._before or self.kept, True
            return False
        self._before, self._fell = self.kept, gain < 0
        if self._fell:  # a start or a jump can be less regularised than any update
            self.bounds[:] = [bound for bound in self.bounds if bound <= step.bound]
            self._steps = min(self._steps, 0)
        super().judge(step)
        self.converged = abs(gain) < 1e-4 * self.tol or self._gain_to_come() < self.tol
        if not self._outputs.size:
            size = sum(field.size for field in step.stats[2:])
            self._outputs, self._aims = np.empty((2, _MEMORY, size))
        self._newest, self._steps = (self._newest + 1) % _MEMORY, min(self._steps + 1, _MEMORY)
        _packed(step.stats, self._outputs[self._newest])
        return True

    def _gain_to_come(self) -> float:
        """The tail of a geometric series through the last two windows' gains; at least the last.

        On a plateau the gains do not shrink, and the tail is long however small they are.
        """
        if len(self.bounds) <= 2 * _WINDOW:
            return math.inf
        first, middle, last = self.bounds[-1 - 2 * _WINDOW :: _WINDOW]
        rate = min((last - middle) / max(middle - first, 1e-300), 0.99)
        return (last - middle) * max(1.0, 3 * rate / (1 - rate))

    def next_mixture(self) -> Mixture:
        assert self.kept is not None
        step, self._jumped, newest = self.kept, False, self._newest
        output, aim = self._outputs[newest], self._aims[(newest + 1) % _MEMORY]
        if self._steps > 1:
            shape, variances = step.stats.means.shape, diagonals(step.mixture.covariances)
            leap = anderson.leap(self._outputs, self._aims, newest, self._steps, shape, variances)
            if leap is None:
                leap = (output - self._outputs[newest - 1]) * self._push
                self._push *= 1.15
            for _ in range(3):
                stats = _unpacked(output + leap, step.stats)
                if min(stats.counts.tolist()) >= 0 and diagonals(stats.scatters).min() >= 0:
                    mixture = step.objective.estimate(stats, step.mixture)
                    if mixture.is_valid:
                        np.add(output, leap, aim)
                        self._jumped = True
                        return mixture
                leap *= 0.4
        aim[:] = output
        return step.updated()


def _packed(stats: Stats, out: np.ndarray) -> None:
    np.concatenate((stats.counts, stats.means.ravel(), stats.scatters.ravel()), out=out)


def _unpacked(values: np.ndarray, like: Stats) -> Stats:
    n_components, end = len(like.counts), len(like.counts) + like.means.size
    means, scatters = values[n_components:end], values[end:].reshape(like.scatters.shape)
    return Stats(0.0, False, values[:n_components], means.reshape(like.means.shape), scatters)
