"""The 14 covariance models, as one table.

Component k's covariance is volume_k * axes_k' diag(shape_k) axes_k, with det(shape) = 1. A name
gives volume, shape and axes as Equal across components, Variable, or the Identity.
"""

from typing import NamedTuple

from .._kernels.solver import rotations
from .._kernels.solver.constraints import constrain
from .._model import DIAG, FULL, SPHERICAL, Layout
from .._model.layout import TIED

_PLENTIFUL = 16  # rows for each column, at most


class CovarianceModel(NamedTuple):
    name: str
    layout: Layout  # the simplest that holds it

    @property
    def is_constrained(self) -> bool:
        """Further than its layout is."""
        return self.name not in ("VII", "VVI", "EEE", "VVV")

    @property
    def has_axes(self) -> bool:
        """That its M step must find."""
        return self.name[2] not in ("I", self.name[1])

    @property
    def unconstrained(self) -> "CovarianceModel":
        """The model that gives every component its own covariance, of this one's shape."""
        return TYPES[self.layout.own.name]

    def by_column(self, is_square: bool) -> "CovarianceModel":
        """The unconstrained model of matrices, or of diagonals."""
        return MODELS["VVV" if is_square else "VVI"]

    def kernel(self) -> int:
        """The address of the M step's constraints, or zero."""
        return constrain.address() if self.is_constrained else 0

    def rows_needed(self, d: int) -> int:
        """By a component, for its scatter to determine what is its own; by all, if tied."""
        if self.layout.is_square and self.name != "VEE":
            return d + 1
        return 2 if "V" in self.name else 0

    def rows_plentiful(self, d: int) -> int:
        """From which a component's maximum-likelihood covariance serves as it is: two for each
        parameter that is its own, where it costs a new row about a quarter of a nat."""
        own = self.n_parameters(1, d) - self.n_parameters(0, d) - (1 + d)
        return min(2 * own, _PLENTIFUL * d)

    def work(self, size: int, d: int) -> int:
        """Rough multiply-adds of an M step."""
        each = d * d * (d + 100) if self.layout.is_square else 10 * d
        return size * (each + (rotations.WORK * d**3 if self.has_axes else 0))

    def n_parameters(self, n_components: int, d: int) -> int:
        """Free parameters of the whole mixture: weights, means, volumes, shapes and axes."""
        copies = {"I": 0, "E": 1, "V": n_components}
        volumes, shapes, axes = (copies[letter] for letter in self.name)
        return n_components * (1 + d) - 1 + volumes + shapes * (d - 1) + axes * d * (d - 1) // 2


MODELS = {
    model.name: model
    for model in [
        CovarianceModel("EII", SPHERICAL),
        CovarianceModel("VII", SPHERICAL),
        CovarianceModel("EEI", DIAG),
        CovarianceModel("VEI", DIAG),
        CovarianceModel("EVI", DIAG),
        CovarianceModel("VVI", DIAG),
        CovarianceModel("EEE", TIED),
        CovarianceModel("VEE", FULL),
        CovarianceModel("EVE", FULL),
        CovarianceModel("VVE", FULL),
        CovarianceModel("EEV", FULL),
        CovarianceModel("VEV", FULL),
        CovarianceModel("EVV", FULL),
        CovarianceModel("VVV", FULL),
    ]
}
# scikit-learn's four names are the layouts, each with no further constraint.
TYPES = MODELS | {model.layout.name: model for model in MODELS.values() if not model.is_constrained}
