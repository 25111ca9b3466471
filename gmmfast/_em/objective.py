"""The objective: how statistics become a mixture, and the number that EM raises."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._data import Columns, Source
from .._kernels import Floor, MixtureRecord, Sizes, new, threads
from .._kernels.solver import collapse, dof, mstep, rotations
from .._kernels.solver.optimism import Ranking, rank_once
from .._kernels.solver.regularisation import ObjectiveRecord
from .._model import ILL_DEFINED, IllDefinedError, Layout, Mixture, Stats
from .covariance import CovarianceModel
from .estep import EStep
from .options import Fixed, ModelOptions, n_parameters

SEARCH_STEPS = 4  # inner steps of a first M step, in a search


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


class Tails(NamedTuple):
    """Of Student's t components: see `solver.dof`."""

    kind: int
    first: float = 4.0  # that the search holds: the usual robust choice (Lange and others, 1989)
    least: float = 1.0  # Cauchy's

    @classmethod
    def of(cls, setting: float | str) -> "Tails":
        if isinstance(setting, str):
            return cls(dof.SHARED if setting == "shared" else dof.EACH)
        return cls(dof.FIXED, float(setting))

    def n_parameters(self, size: int) -> int:
        return {dof.FIXED: 0, dof.SHARED: 1, dof.EACH: size}[self.kind]

    def imposed(self, given: np.ndarray | None, size: int) -> np.ndarray:
        if given is None or self.kind == dof.FIXED:
            return np.full(size, self.first)
        return given if self.kind == dof.EACH else np.full(size, given.min())


@dataclass(frozen=True)
class Objective:
    """The likelihood, with any prior. Others derive by `replace`, to keep every option."""

    is_likelihood: ClassVar[bool] = True  # otherwise a bound on the evidence
    covariance: CovarianceModel
    regulariser: Floor
    _: KW_ONLY
    cold_steps: int = 2000  # inner steps of a first M step, which has taken several hundred
    options: ModelOptions | None = None
    tails: Tails | None = None
    # For a regulariser that clamps: see `solver.shrinkage`.
    is_tuned: bool = True
    borrows_least: bool = False  # only as far as a covariance is undetermined
    columns: Columns | None = None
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
        count = n_parameters(self.covariance, n_components, d, self.has_noise, self.fixed)
        return count + self.tails.n_parameters(n_components) if self.tails else count

    def changed(self, **fields: Any) -> Self:
        """As `dataclasses.replace`, which takes a twentieth of a small fit."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **fields)
        return other

    def estep_on(self, source: Source) -> EStep:
        return EStep.on(source, self.has_noise, self.tails is not None)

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
        """With the noise, the tails and the fixed values that a start must have."""
        if self.tails:
            return start._replace(dof=self.tails.imposed(start.dof, len(start.weights)))
        if self.options or start.noise:
            return (self.options or ModelOptions(len(start.weights))).imposed(start)
        return start

    def searched(self, floor: Floor) -> "Objective":
        """For short runs that look for a start, under a regulariser that clamps."""
        borrows_least = self.borrows_least or not self.regulariser.clamps
        return self.changed(
            regulariser=floor,
            cold_steps=SEARCH_STEPS,
            tails=self.tails and self.tails._replace(kind=dof.FIXED),
            is_tuned=False,
            borrows_least=borrows_least,
        )

    def work(self, size: int, d: int, is_cold: bool = False) -> int:
        """Rough multiply-adds of an M step."""
        is_long = is_cold and self.covariance.is_constrained
        steps = max(self.cold_steps // rotations.MOST_SWEEPS, 1) if is_long else 1
        return steps * self.covariance.work(size, d)

    def load(self, record: ObjectiveRecord) -> None:
        record.floor[:], record.ridge, record.clamps = self.regulariser
        d = record.layout.d
        record.cold_steps = self.cold_steps
        record.is_tuned = self.is_tuned
        if self.columns:
            self.columns.lend_to(record.columns)
        if not self.has_prior:  # which takes the place of borrowed rows
            record.plentiful, record.pooled_plentiful = _plentiful(
                self.covariance, d, self.borrows_least
            )
        if self.errors is not None:
            record.set(errors=self.errors, has_errors=True)
        if self.tails:
            record.take_in = dof.take_in.address()
            record.dof_kind, record.first_dof, record.least_dof = self.tails
        if self.options:
            record.options = self.options.record(self.covariance, d)

    def read(self, record: ObjectiveRecord, last: MixtureRecord, copies: bool = True) -> Mixture:
        """What the record's last M step made."""
        return Mixture.of(last, self.layout, self.box, copies)

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        """The M step; None if a covariance is not positive definite."""
        size, d = stats.means.shape
        work = self.work(size, d)
        job = new(
            mstep.Request, Sizes(d, size, threads.workers_for(size * d, work), self.covariance)
        )
        self.load(job.objective)
        work = self.work(size, d, previous is None)
        threads.launch(mstep.estimate_once, work, job, stats, previous or job.nothing)
        return self.read(job.objective, job.out) if job.is_definite else None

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

    def bound_per_row(self, weight: float) -> float:
        """The change in the bound for one nat per row."""
        return 1.0

    def _ranking(self, stats: Stats) -> Ranking:
        size, d = stats.means.shape
        job = new(Ranking, Sizes(d, size, 1, self.covariance))
        self.load(job.objective)
        return job

    def optimism(self, mixture: Mixture, stats: Stats, job: Ranking | None = None) -> float:
        """Nats: see `solver.optimism`. The corrections are for plain estimates of the covariances:
        not for a prior's, nor for those behind measurement errors."""
        if self.has_prior or self.errors is not None or self.columns is None:
            return 0.0
        job, work = job or self._ranking(stats), self.work(*stats.means.shape)
        shrinkage = np.zeros(len(stats.counts)) if mixture.shrinkage is None else mixture.shrinkage
        record = MixtureRecord(factors=mixture.factors, shrinkage=shrinkage)
        threads.launch(rank_once, work, job, record, stats)
        return job.optimism

    def review(self, stats: Stats, mixture: Mixture | None = None) -> tuple[np.ndarray, float]:
        """Which components are collapsed: see `solver.collapse`. If any is, under the automatic
        regulariser, also the optimism that the criteria leave out."""
        size, d = stats.means.shape
        has_rows = min(stats.counts.tolist()) > d + 1
        floored = mixture.floored if mixture else np.inf
        if has_rows and floored < collapse.FLOORED and not self.has_prior:
            return np.zeros(size, bool), 0.0
        job = self._ranking(stats)
        records = job.objective, MixtureRecord(floored=floored), stats
        threads.launch(collapse.find_collapsed, self.work(size, d), *records)
        collapsed = records[0].scratch.is_collapsed > 0
        if not (mixture and self.is_likelihood and self.regulariser.clamps and collapsed.any()):
            return collapsed, 0.0
        return collapsed, max(self.optimism(mixture, stats, job), 0.0)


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
