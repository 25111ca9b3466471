"""A mixture's parameters, as the kernels take them."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from .._kernels import MixtureRecord, Sizes, new, taken, threads
from .._kernels.solver.posterior import PosteriorRecord, log_weights_once
from .layout import DIAG, SPHERICAL, Layout


class Posterior(NamedTuple):
    """Of a variational mixture, besides its means and covariances."""

    concentration: np.ndarray  # (1, K) of a Dirichlet, or the (2, K) Beta parameters of the sticks
    mean_precision: np.ndarray  # (K,)
    degrees: np.ndarray  # (K,), or (1,) if tied

    @property
    def is_process(self) -> bool:
        return len(self.concentration) == 2

    def weights(self) -> np.ndarray:
        """Their expectations, normalised."""
        weights = self.concentration[0]
        if self.is_process:
            taken, left = self.concentration / self.concentration.sum(0)
            weights = taken * np.cumprod(np.append(1, left[:-1]))
        return weights / weights.sum()

    def log_weights(self, d: int) -> np.ndarray:
        """The constants that take their place in the E step."""
        if not min(self.concentration.min(), self.degrees.min() - d + 1) > 0:
            raise ValueError(
                f"weight_concentration_ must be positive, and degrees_of_freedom_ above {d - 1}."
            )
        record = new(PosteriorRecord, Sizes(d, self.concentration.shape[1]))
        record.is_process = self.is_process
        record.concentration[:], record.mean_precision[:], record.degrees[:] = self
        threads.run(log_weights_once, record, 1)
        return record.log_weights


class Mixture(MixtureRecord):
    """A mixture that Python holds. `MixtureRecord` describes its fields."""

    posterior = cast(Posterior | None, None)  # of a variational mixture
    _box = np.empty((2, 0))

    def __init__(
        self,
        layout: Layout,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        factors: np.ndarray,
        log_weights: np.ndarray | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(len(weights), *layout.strides(means.shape[1]), floored=math.inf)
        self.layout = layout
        self.weights = weights
        self.log_weights = logarithms(weights) if log_weights is None else log_weights
        self.means = means
        self.covariances = covariances
        self.factors = factors
        self.set(**fields)

    @classmethod
    def of(
        cls, record: MixtureRecord, layout: Layout, box: np.ndarray | None, copies: bool = True
    ) -> "Mixture":
        """Take one out of a workspace, with any noise in this box."""
        arrays = record.weights, record.means, record.covariances, record.factors
        owned = map(taken if copies else np.asarray, (*arrays, record.log_weights))
        mixture = cls(layout, *owned, floored=record.floored, shrinkage=record.shrinkage.copy())
        if record.dof[0]:
            mixture.dof = record.dof.copy()
        if record.has_axes:
            mixture.set(has_axes=True, axes=taken(record.axes))
        return mixture if box is None else mixture._replace(noise=record.noise, box=box)

    @classmethod
    def build(
        cls, layout: Layout, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> "Mixture":
        return cls(layout, weights, means, covariances, layout.inverse_factors(covariances))

    @classmethod
    def around(cls, centres: np.ndarray, scales: np.ndarray | None = None) -> "Mixture":
        """Return one whose joints are in proportion to minus the squared distances, in `scales`."""
        ones = np.ones(len(centres))
        layout = SPHERICAL if scales is None else DIAG
        factors = ones[:, None] if scales is None else np.ones(centres.shape) / scales
        return cls(layout, ones, centres, factors**-2, factors, gives_distances=True)

    @property
    def box(self) -> np.ndarray:
        """The corners (2, d) of a box. The noise's density is one over its volume, everywhere."""
        return self._box

    @box.setter
    def box(self, corners: np.ndarray) -> None:
        self._box = corners
        self.log_widths = np.log2(corners[1] - corners[0])

    def variances(self) -> np.ndarray:
        return self.layout.diagonals(self.covariances)

    def deviations(self) -> np.ndarray:
        """(K, d)."""
        return np.broadcast_to(np.sqrt(self.variances()), self.means.shape)

    def precision_diagonals(self) -> np.ndarray:
        return self.layout.precision_diagonals(self.factors)


def logarithms(weights: np.ndarray) -> np.ndarray:
    return np.array([math.log(w) if w else -math.inf for w in weights.tolist()])
