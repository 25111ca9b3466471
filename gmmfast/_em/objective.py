"""The objective: how statistics become a mixture, and the number that EM raises."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from .._kernels import threads
from .._kernels.compiler.jit import Kernel
from .._kernels.compiler.workspace import Blueprint, Place
from .._kernels.solver import mstep
from .._kernels.solver import rotations as axes
from .._kernels.solver.cholesky import Floor
from .._model.layout import ILL_DEFINED, IllDefinedError, Layout
from .._model.mixture import Mixture
from .._model.stats import Stats
from .covariance import CovarianceModel
from .exchange import Builder, Options, Solver
from .options import Fixed, Knowledge, n_parameters


@lru_cache(maxsize=256)
def _blueprint(
    covariance: CovarianceModel, size: int, d: int, workers: int
) -> tuple[Blueprint, Place]:
    build = Builder(d, workers)
    return build.blueprint, build.record(
        mstep.Request,
        objective=build.objective(covariance, build.scratch(covariance, size)),
        stats=build.stats(covariance.layout, size),
        previous=build.mixture(covariance, size),
        out=build.mixture(covariance, size),
    )


@dataclass(frozen=True)
class Objective:
    """The likelihood, with any prior. Others derive by `replace`, to keep every option."""

    is_compiled: ClassVar[bool] = True  # the loop need not call `estimate` and `bound`
    covariance: CovarianceModel
    regulariser: Floor
    _: KW_ONLY
    cold_steps: int = 2000  # inner steps of a first M step, which has taken several hundred
    is_monotone: bool = True  # see `mstep._keep_no_worse`
    knowledge: Knowledge | None = None

    @property
    def has_noise(self) -> bool:
        return self.knowledge is not None and self.knowledge.box is not None

    @property
    def has_prior(self) -> bool:
        return self.knowledge is not None and self.knowledge.prior is not None

    @property
    def fixed(self) -> Fixed | None:
        return self.knowledge and self.knowledge.fixed

    @property
    def layout(self) -> Layout:
        return self.covariance.layout

    @property
    def empties_components(self) -> bool:
        """Whether the bound can rise by leaving a component unused."""
        return False

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_parameters(self.covariance, n_components, d, self.has_noise, self.fixed)

    def freed(self) -> "Objective":
        return replace(self.plain(), covariance=self.covariance.freed())

    def plain(self) -> "Objective":
        """With no prior or fixed values."""
        if (known := self.knowledge) is None:
            return self
        return replace(self, knowledge=Knowledge(known.size, known.box) if self.has_noise else None)

    def imposed(self, start: Mixture) -> Mixture:
        """With the noise and the fixed values that a start must have."""
        if self.knowledge or start.noise:
            return (self.knowledge or Knowledge(len(start.weights))).imposed(start)
        return start

    def searched(self, floor: Floor) -> "Objective":
        """For short runs that look for a start, under a regulariser that clamps."""
        return replace(self, regulariser=floor, cold_steps=4)

    def work(self, size: int, d: int) -> int:
        """Rough multiply-adds of an M step."""
        each = d * d * (d + 100) if self.layout.is_square else 10 * d
        return size * (each + axes.WORK * d**3 * self.covariance.has_axes)

    @property
    def options(self) -> Options:
        return Options(self.regulariser, self.is_monotone, self.cold_steps, self.knowledge)

    def _request(
        self, kernel: Kernel, stats: Stats, previous: Mixture | None
    ) -> tuple[Solver, mstep.Request]:
        size, d = stats.means.shape
        work = self.work(size, d)
        solver = Solver(
            *_blueprint(self.covariance, size, d, threads.workers_for(size * d, work)),
            self.layout,
            d,
        )
        job = solver.record(mstep.Request, solver.root)
        solver.load_objective(job.objective, self.options)
        solver.load_stats(job.stats, stats)
        if previous:
            solver.load_mixture(job.previous, previous)
        if self.covariance.is_constrained and not previous:
            work *= max(self.cold_steps // axes.MOST_SWEEPS, 1)
        threads.launch(solver.team_of(job.objective), work, kernel.address(), solver.root)
        return solver, job

    def completed(self, stats: Stats) -> Stats:
        """With the rows that small components borrow, under a regulariser that clamps."""
        solver, job = self._request(mstep.complete_once, stats, None)
        return solver.read_stats(job.stats)

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        """The M step; None if a covariance is not positive definite."""
        solver, job = self._request(mstep.estimate_once, stats, previous)
        return solver.mixture(job.out) if job.is_definite else None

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

    def collapsed(self, stats: Stats, held: float) -> np.ndarray:
        """(K,) bool: components that have too few rows, or that are flat in more directions than
        all the rows together. A constant or collinear column is flat for all alike."""
        n_components, d = stats.means.shape
        if self.has_prior or (held < 0.5 and min(stats.counts.tolist()) > d):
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
