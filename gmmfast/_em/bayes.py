"""The objective of variational Bayes: see `solver.variational`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._kernels import Floor, MixtureRecord, Sizes, new
from .._kernels.solver import variational
from .._kernels.solver.posterior import VariationalRecord
from .._kernels.solver.regularisation import ObjectiveRecord
from .._model import Mixture, Posterior
from .objective import Objective


class Hyperparameters(NamedTuple):
    is_process: bool  # stick-breaking Dirichlet process; otherwise a Dirichlet distribution
    concentration: float
    mean: np.ndarray  # (d,)
    mean_precision: float
    degrees: float
    scatter: np.ndarray  # (d, d), (d,) or (1,): the Wishart's inverse scale


@dataclass(frozen=True)
class Variational(Objective):
    is_likelihood = False
    prior: Hyperparameters

    @property
    def empties_components(self) -> bool:
        return True

    def searched(self, floor: Floor) -> Objective:
        """The start is a maximum of the likelihood: the prior would empty components on a sample
        that all the rows can fill."""
        return Objective(self.covariance, floor).searched(floor)

    def load(self, record: ObjectiveRecord) -> None:
        super().load(record)
        sizes = Sizes(record.layout.d, len(record.scratch.counts), 1, self.covariance)
        record.variational = job = new(VariationalRecord, sizes)
        job.set(update=variational.update.address(), evaluate=variational.evaluate.address())
        job.posterior.is_process, job.concentration, job.mean = self.prior[:3]
        job.mean_precision, job.degrees, job.scatter = self.prior[3:]

    def read(self, record: ObjectiveRecord, last: MixtureRecord, copies: bool = True) -> Mixture:
        found = record.variational.posterior
        concentration = found.concentration[: 2 if found.is_process else 1]
        degrees = found.degrees[: 1 if self.layout.is_shared else None]
        posterior = Posterior(concentration.copy(), found.mean_precision.copy(), degrees.copy())
        return super().read(record, last, copies)._replace(posterior=posterior, shrinkage=None)

    def bound_per_row(self, weight: float) -> float:
        return weight
