"""The objective: how statistics become a mixture, and the number that EM raises."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from .._kernels import Floor, Sizes, new, threads
from .._kernels.solver import mstep, rotations
from .._kernels.solver.regularisation import ObjectiveRecord
from .._model import ILL_DEFINED, IllDefinedError, Layout, Mixture, Stats, groups
from .covariance import CovarianceModel
from .exchange import load_mixture, load_stats, read_mixture
from .options import Fixed, ModelOptions, n_parameters

_SEARCH_STEPS = 4  # inner steps of a first M step, in a search


@lru_cache(maxsize=256)
def _plentiful(model: CovarianceModel, d: int, borrows_least: bool) -> tuple[int, int]:
    """Rows, for a component's covariance and for the pooled one."""
    own, pooled = (
        min(each.rows_plentiful(d), 2 * each.rows_needed(d))
        if borrows_least
        else each.rows_plentiful(d)
        for each in (model, model.by_column(True))
    )
    return own, pooled if model.layout.is_square and d > 1 else 0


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
    # For a regulariser that clamps: see `solver.shrinkage`.
    is_tuned: bool = True
    borrows_least: bool = False  # only as far as a covariance is undetermined
    information: float = 1.0  # the rows that a weight of one is worth
    errors: np.ndarray | None = None  # see `cholesky.Update`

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
        borrows_least = self.borrows_least or not self.regulariser.clamps
        return replace(
            self,
            regulariser=floor,
            cold_steps=_SEARCH_STEPS,
            is_tuned=False,
            borrows_least=borrows_least,
        )

    def work(self, size: int, d: int, is_cold: bool = False) -> int:
        """Rough multiply-adds of an M step."""
        each = d * d * (d + 100) if self.layout.is_square else 10 * d
        steps = (
            self.cold_steps // rotations.MOST_SWEEPS
            if is_cold and self.covariance.is_constrained
            else 1
        )
        return (
            max(steps, 1)
            * size
            * (each + (rotations.WORK * d**3 if self.covariance.has_axes else 0))
        )

    def load(self, record: ObjectiveRecord) -> None:
        record.floor[:], record.ridge, record.clamps = self.regulariser
        d = record.layout.d
        record.is_monotone = self.is_monotone
        record.cold_steps = self.cold_steps
        record.is_tuned = self.is_tuned
        record.information = self.information
        if not self.has_prior:  # which takes the place of borrowed rows
            record.plentiful, record.pooled_plentiful = _plentiful(
                self.covariance, d, self.borrows_least
            )
        if self.errors is not None:
            record.set(errors=self.errors, has_errors=True)
        if self.options:
            record.options = self.options.record(self.covariance, d)

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        """The M step; None if a covariance is not positive definite."""
        size, d = stats.means.shape
        work = self.work(size, d)
        job = new(
            mstep.Request, Sizes(d, size, threads.workers_for(size * d, work), self.covariance)
        )
        self.load(job.objective)
        load_stats(job.stats, stats)
        if previous:
            load_mixture(job.previous, previous)
        job.objective.is_due = True
        threads.launch(mstep.estimate_once, self.work(size, d, previous is None), job)
        return read_mixture(job.out, self.layout, self.box) if job.is_definite else None

    def completed(self, stats: Stats) -> Stats:
        """With the scatters that the regulariser gives them, if that can."""
        mixture = self.unconstrained.estimate(own := stats.shared_out(), None)
        scatters = (
            own.scatters if mixture is None else mixture.covariances * own.layout.each(own.counts)
        )
        return own._replace(scatters=scatters).narrowed(stats.layout)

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
        rows = self.layout.gathered(stats.counts - 1) + 1
        is_collapsed = (rows < self.covariance.rows_needed(d) - 0.5).repeat(
            n_components // len(rows)
        )
        if floored >= 0.5 and not is_collapsed.all():
            is_apart = not (self.covariance.is_constrained or self.layout.is_shared)
            parts = map(stats.take, groups(stats.scatters)) if is_apart else [stats]
            flat = np.concatenate([self._flat_directions(part) for part in parts])
            if flat.any():
                is_collapsed |= flat > self._flat_directions(stats.pooled())
        return is_collapsed & ~self.fixed.given("covariances") if self.fixed else is_collapsed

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
            return np.zeros(len(stats.scatters), int)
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
