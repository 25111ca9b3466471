"""When EM stops, and how it is accelerated."""

import math

import numpy as np

from .._kernels import quasi_newton
from .._model.mixture import Mixture
from .._model.stats import Stats
from .objective import LEAST_SHARE, Objective

_MEMORY = 7  # moves that the curvature is learnt from; 12 saves under 5% of the passes
_WINDOW = 3  # steps whose gains are summed, since jumps gain in bursts


class Step:
    """One E step from `mixture`. Its M step is made only if it is wanted."""

    def __init__(self, objective: Objective, mixture: Mixture, stats: Stats, weight: float) -> None:
        self.objective, self.mixture, self.stats, self.weight = objective, mixture, stats, weight
        self._updated: Mixture | None = None
        self.bound = objective.bound(stats, mixture, self.updated, weight)

    def updated(self) -> Mixture:
        if self._updated is None:
            self._updated = self.objective.update(self.stats, self.mixture)
        return self._updated


class StoppingRule:
    """scikit-learn's rule: plain steps, until one changes the bound by less than `tol`."""

    def __init__(self, tol: float, last_bound: float = -math.inf) -> None:
        self.tol, self.last_bound, self.converged = tol, last_bound, False
        self.bounds: list[float] = []
        self.kept: Step | None = None  # the last on the record
        self.at_peak = False  # the kept step's update is worse than the mixture it began from

    def accept(self, step: Step) -> bool:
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

    A fit beats the true parameters by half a nat a parameter through chance alone, so 0.02 is lost
    in the noise. With few parameters, one slow direction can hide several nats behind steps that
    gain 1e-3, and steps are cheap: the cube leaves 1 fit in 200 over 0.1 nats short of where plain
    EM ends, and ten times as much leaves 15.
    """
    nats = min(0.02 * n_parameters, (n_parameters / 250) ** 3)
    return max(min(nats / size, 2e-4), 1e-11)


class Accelerated(StoppingRule):
    """Quasi-Newton steps, until the last few have together gained less than `tol`.

    It extrapolates statistics and not parameters, so that every mixture is an M step's output and
    obeys the model's constraints. A step that would lower the bound is not taken.
    """

    def __init__(self, tol: float, last_bound: float = -math.inf) -> None:
        super().__init__(tol, last_bound)
        self._moves = self._changes = np.empty((0, 0))  # rings: see `quasi_newton.History`
        self._history, self._pairs, self._refusals = quasi_newton.History(), 0, 0
        self._trial: np.ndarray | None = None  # the point that the mixture under trial is from
        self._point = self._step = self._direction = np.empty(0)
        self._length, self._push, self._slope, self._jumped = 1.0, 1.0, 0.0, False

    def accept(self, step: Step) -> bool:
        gain = step.bound - self.last_bound
        if gain < 0 and self._jumped:
            # Back to the top of the parabola through both bounds, with the slope at the first.
            rise = (
                self._slope * self._length * step.objective.bound_per_row(step.weight) / step.weight
            )
            self._length *= min(0.5, max(0.1, rise / (2 * (rise - gain))))
            self._refusals += 1
            return False
        if gain < 0 and self.kept and (self.kept.mixture.is_estimate or -gain < self.tol):
            # Rounding, or a numeric `reg_covar`, can make EM's own step lose.
            self.converged = self.at_peak = True
            return False
        super().accept(step)
        recent = (
            self.bounds[-1] - self.bounds[-1 - _WINDOW]
            if len(self.bounds) > 2 * _WINDOW
            else math.inf
        )
        self.converged = abs(gain) < 1e-3 * self.tol or recent < self.tol
        self._refusals = 0
        if self._trial is not None and not self.converged:
            self._learn(step, self._trial)
        return True

    def _learn(self, step: Step, point: np.ndarray) -> None:
        em_step, metric = _point_of(step.stats) - point, _metric(step)
        history = self._history
        if not history.size:
            self._moves, self._changes = np.empty((2, _MEMORY, len(point)))
            history.set(moves=self._moves, changes=self._changes, size=len(point), ring=_MEMORY)
        else:
            history.newest, self._pairs = (
                (history.newest + 1) % _MEMORY,
                min(self._pairs + 1, _MEMORY),
            )
            np.subtract(point, self._point, self._moves[history.newest])
            np.subtract(self._step, em_step, self._changes[history.newest])
        self._point, self._step, history.pairs = point, em_step, self._pairs
        self._direction, is_concave = quasi_newton.direction(history, metric, em_step)
        # Where the likelihood curves upwards, as it does on the way out of a saddle, speed up.
        self._length = self._push = 1.0 if is_concave else 2 * self._push
        self._slope = float((self._direction * metric * em_step).sum())

    def next_mixture(self) -> Mixture:
        assert self.kept is not None
        step, self._jumped = self.kept, False
        if self._refusals > 1 or not self._slope > 0:
            self._pairs, self._push = 0, 1.0
        for _ in range(3 * bool(self._pairs)):
            trial = (
                self._point + self._length * self._direction + max(1 - self._length, 0) * self._step
            )
            stats = _stats_at(trial, step.stats)
            if stats.layout.diagonals(stats.scatters).min() >= 0 and (
                mixture := step.objective.estimate(stats, step.mixture)
            ):
                self._trial, self._jumped = trial, True
                return mixture
            self._length *= 0.3
        self._trial = _point_of(step.stats)
        return step.updated()


def _sizes(counts: np.ndarray, like: Stats) -> np.ndarray:
    """The weight behind each scatter."""
    return like.layout.each(like.layout.gathered(counts))


def _counts(stats: Stats) -> np.ndarray:
    return np.maximum(stats.counts, LEAST_SHARE * stats.counts.sum())


def _point_of(stats: Stats) -> np.ndarray:
    counts = _counts(stats)
    covariances = stats.scatters / _sizes(counts, stats)
    return np.concatenate((np.log(counts), stats.means.ravel(), covariances.ravel()))


def _stats_at(point: np.ndarray, like: Stats) -> Stats:
    n_components, end = len(like.counts), len(like.counts) + like.means.size
    counts = np.exp(point[:n_components] - point[:n_components].max())
    counts *= like.counts.sum() / counts.sum()
    scatters = point[end:].reshape(like.scatters.shape) * _sizes(counts, like)
    return Stats(like.layout, counts, point[n_components:end].reshape(like.means.shape), scatters)


def _metric(step: Step) -> np.ndarray:
    """In it no column's units count."""
    counts, precisions = _counts(step.stats), 1 / step.mixture.variances()
    d = step.stats.means.shape[1]
    with np.errstate(over="ignore"):
        seconds = step.stats.layout.outer(precisions) * (d / precisions.shape[1] / 2)
        firsts = counts[:, None] * precisions * np.ones(d)
        return np.concatenate(
            (counts, firsts.ravel(), (seconds * _sizes(counts, step.stats)).ravel())
        )
