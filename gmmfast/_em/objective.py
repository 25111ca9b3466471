"""The objective: how statistics become a mixture, and the number that EM raises."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np

from .._kernels import Floor, Sizes, new, threads
from .._kernels.compiler.jit import Kernel
from .._kernels.solver import mstep, rotations
from .._kernels.solver.regularisation import ObjectiveRecord
from .._model import ILL_DEFINED, IllDefinedError, Layout, Mixture, Stats
from .covariance import CovarianceModel
from .exchange import load_mixture, load_stats, read_mixture, read_stats
from .options import Fixed, ModelOptions, n_parameters


@dataclass(frozen=True)
class Objective:
    """The likelihood, with any prior. Others derive by `replace`, to keep every option."""

    is_compiled: ClassVar[bool] = True  # the loop need not call `estimate` and `bound`
    covariance: CovarianceModel
    regulariser: Floor
    _: KW_ONLY
    cold_steps: int = 2000  # inner steps of a first M step, which has taken several hundred
    is_monotone: bool = True  # see `mstep._keep_no_worse`
    options: ModelOptions | None = None

    @property
    def has_noise(self) -> bool:
        return self.box is not None

    @property
    def box(self) -> np.ndarray | None:
        return self.options and self.options.box

    @property
    def has_prior(self) -> bool:
        return self.options is not None and self.options.prior is not None

    @property
    def fixed(self) -> Fixed | None:
        return self.options and self.options.fixed

    @property
    def layout(self) -> Layout:
        return self.covariance.layout

    @property
    def empties_components(self) -> bool:
        """Whether the bound can rise by leaving a component unused."""
        return False

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_parameters(self.covariance, n_components, d, self.has_noise, self.fixed)

    @property
    def unconstrained(self) -> "Objective":
        return replace(self.plain(), covariance=self.covariance.unconstrained)

    def plain(self) -> "Objective":
        """With no prior or fixed values."""
        if (known := self.options) is None:
            return self
        return replace(
            self, options=ModelOptions(known.size, known.box) if self.has_noise else None
        )

    def imposed(self, start: Mixture) -> Mixture:
        """With the noise and the fixed values that a start must have."""
        if self.options or start.noise:
            return (self.options or ModelOptions(len(start.weights))).imposed(start)
        return start

    def searched(self, floor: Floor) -> "Objective":
        """For short runs that look for a start, under a regulariser that clamps."""
        return replace(self, regulariser=floor, cold_steps=4)

    def work(self, size: int, d: int) -> int:
        """Rough multiply-adds of an M step."""
        each = d * d * (d + 100) if self.layout.is_square else 10 * d
        return size * (each + rotations.WORK * d**3 * self.covariance.has_axes)

    def load(self, record: ObjectiveRecord) -> None:
        record.floor[:], record.ridge, record.clamps = self.regulariser
        record.is_monotone = self.is_monotone
        record.cold_steps = self.cold_steps
        if self.options:
            record.options = self.options.record(self.covariance, record.layout.d)

    def _request(self, kernel: Kernel, stats: Stats, previous: Mixture | None) -> mstep.Request:
        size, d = stats.means.shape
        work = self.work(size, d)
        job = new(
            mstep.Request, Sizes(d, size, threads.workers_for(size * d, work), self.covariance)
        )
        self.load(job.objective)
        load_stats(job.stats, stats)
        if previous:
            load_mixture(job.previous, previous)
        elif self.covariance.is_constrained:
            work *= max(self.cold_steps // rotations.MOST_SWEEPS, 1)
        threads.launch(kernel, work, job)
        return job

    def completed(self, stats: Stats) -> Stats:
        """With the rows that small components borrow, under a regulariser that clamps."""
        return read_stats(self._request(mstep.complete_once, stats, None).stats, self.layout)

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        """The M step; None if a covariance is not positive definite."""
        job = self._request(mstep.estimate_once, stats, previous)
        return read_mixture(job.out, self.layout, self.box) if job.is_definite else None

    def update(self, stats: Stats, previous: Mixture | None = None) -> Mixture:
        """The M step, or `IllDefinedError`."""
        if (mixture := self.estimate(stats, previous)) is None:
            raise IllDefinedError(ILL_DEFINED)
        return mixture

    def bound(
        self, stats: Stats, before: Mixture, after: Callable[[], Mixture], weight: float
    ) -> float:
        """The value that an iteration records: the mean log-likelihood before its M step."""
        return stats.log_likelihood / weight

    def bound_per_row(self, weight: float) -> float:
        """The change in the bound for one nat per row."""
        return 1.0

    def collapsed(self, stats: Stats, floored: float) -> np.ndarray:
        """(K,) bool: components that have too few rows, or that are flat in more directions than
        all the rows together. A constant or collinear column is flat for all alike."""
        n_components, d = stats.means.shape
        if self.has_prior or (floored < 0.5 and min(stats.counts.tolist()) > d):
            return np.zeros(n_components, bool)
        flat = self._flat_directions(stats)
        if flat.any():
            flat = flat - self._flat_directions(stats.pooled())
        rows = self.layout.gathered(stats.counts - 1) + 1
        is_short = rows < self.covariance.rows_needed(d) - 0.5
        is_free = ~self.fixed.given("covariances") if self.fixed else np.ones(n_components, bool)
        return ((flat > 0) | is_short) & is_free

    def _flat_directions(self, stats: Stats) -> np.ndarray:
        """Those whose variance falls tenfold with a thousandth of the regulariser."""
        floor, ridge, _ = self.regulariser
        strong, weak = (
            Objective(self.covariance, Floor(floor * s, ridge * s), cold_steps=20).estimate(
                stats, None
            )
            for s in (1, 1e-3)
        )
        if strong is None or weak is None:
            return np.zeros(1, int)
        diagonals = self.layout.diagonals
        return (diagonals(weak.factors) > math.sqrt(10) * diagonals(strong.factors)).sum(1)


def obeys(mixture: Mixture, model: CovarianceModel) -> bool:
    """Covariances within a model are their own best estimate, to three digits."""
    if not model.is_constrained:
        return True
    size, layout = len(mixture.weights), mixture.layout
    stats = Stats.implied_by(mixture._replace(weights=np.full(size, 1 / size)), 1.0)
    plain = Objective(model, Floor(np.zeros(mixture.covariances.shape[1])))
    found = plain.estimate(stats, mixture if model.name[1:] == "VE" else None)
    units = layout.outer(np.sqrt(mixture.variances()))
    return bool(found and (np.abs(found.covariances - mixture.covariances) <= 1e-3 * units).all())
