"""When EM stops, and how it is hurried."""

import math

import numpy as np

from .likelihood import Likelihood
from .mixture import IllDefinedError, Mixture, diagonals
from .stats import Stats

_MEMORY = 6  # earlier steps that an extrapolation combines
_WINDOW = 3  # steps whose gains are summed to judge convergence


class Step:
    """One E step from `mixture`. Its M step is made only if it is wanted."""

    def __init__(self, objective: Likelihood, mixture: Mixture, stats: Stats, weight: float) -> None:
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
    of that is lost in the noise. Small data is cheap, and is fitted to a hundredth of a nat.
    """
    nats = min(0.02 * n_parameters, 0.01 * max(1.0, size / 1000) ** 2)
    return max(nats / size, 1e-6)


class Accelerated(Pace):
    """Anderson acceleration, until the gain still to come is below `tol`.

    It extrapolates statistics and not parameters, so that every mixture is an M step's output and
    obeys the model's constraints. A jump that lowers the bound is dropped.
    """

    def __init__(self, tol: float, last_bound: float = -math.inf) -> None:
        super().__init__(tol, last_bound)
        self._aim: np.ndarray | None = None  # the statistics that the coming step's mixture was updated from
        self._outputs: list[np.ndarray] = []  # the steps' statistics, packed
        self._aims: list[np.ndarray] = []  # and what each started from
        self._before: Step | None = None
        self._jumped = self._fell = False

    def judge(self, step: Step) -> bool:
        gain = step.bound - self.last_bound
        if gain < 0 and self._jumped:
            del self._outputs[:-1], self._aims[:-1]
            return False
        if gain < 0 and self._fell:
            # With a regulariser, or at rounding level, EM itself can lose likelihood: this is the
            # peak, and the step before the kept one is the step whose update it is.
            self.kept, self.converged = self._before or self.kept, True
            return False
        self._before, self._fell = self.kept, gain < 0
        if self._fell:  # a start or a jump can be less regularised than any update
            self.bounds[:] = [bound for bound in self.bounds if bound <= step.bound]
            self._outputs, self._aims = [], []
        super().judge(step)
        self.converged = abs(gain) < 1e-4 * self.tol or self._gain_to_come() < self.tol
        if self._aim is not None and not self.converged:
            self._outputs = [*self._outputs[-_MEMORY:], _packed(step.stats)]
            self._aims = [*self._aims[-_MEMORY:], self._aim]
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
        step, self._jumped = self.kept, False
        self._aim = self._outputs[-1] if self._outputs else _packed(step.stats)
        if len(self._outputs) < 2:
            return step.updated()
        leap = _leap(np.array(self._outputs), np.array(self._aims), _metric(step))
        for _ in range(3):
            aim = self._outputs[-1] + leap
            stats = _unpacked(aim, step.stats)
            if min(stats.counts.min(), diagonals(stats.scatters).min()) >= 0:
                try:
                    mixture = step.objective.update(stats, step.mixture)
                except IllDefinedError:
                    pass
                else:
                    self._aim, self._jumped = aim, True
                    return mixture
            leap *= 0.4
        return step.updated()


def _metric(step: Step) -> np.ndarray:
    """Weights for packed statistics, near the Fisher metric's diagonal: no column's units count."""
    counts, mixture = step.stats.counts, step.mixture
    roots = np.sqrt(counts + 1e-6 * max(counts.tolist()))[:, None]
    units = 1 / np.sqrt(diagonals(mixture.covariances))
    spreads = units / roots if len(units) == len(roots) else units / math.hypot(*roots[:, 0])
    spreads = spreads[:, :, None] * units[:, None] if mixture.is_square else spreads * units
    means = np.empty(mixture.means.shape)
    np.multiply(roots, units, means)
    return np.concatenate([1 / roots[:, 0], means.ravel(), spreads.ravel()])


def _leap(outputs: np.ndarray, aims: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """From the last output to the combination of outputs with the least residual.

    Near a saddle that leads back to it, against EM's own direction: then repeat the last move.
    """
    residuals, moves = (outputs - aims) * metric, outputs[1:] - outputs[:-1]
    residuals[:-1] -= residuals[1:]
    gram = np.einsum("ip,jp->ij", residuals, residuals)
    diagonal = gram.ravel()[:: len(gram) + 1]
    diagonal += 1e-4 * diagonal + 1e-300
    leap = np.einsum("i,ip->p", np.linalg.solve(gram[:-1, :-1], -gram[-1, :-1]), moves)
    return -leap if np.einsum("p,p,p", leap, metric, residuals[-1]) < 0 else moves[-1]


def _packed(stats: Stats) -> np.ndarray:
    return np.concatenate([stats.counts, stats.means.ravel(), stats.scatters.ravel()])


def _unpacked(values: np.ndarray, like: Stats) -> Stats:
    n_components, end = len(like.counts), len(like.counts) + like.means.size
    means, scatters = values[n_components:end], values[end:].reshape(like.scatters.shape)
    return Stats(0.0, False, values[:n_components], means.reshape(like.means.shape), scatters)
