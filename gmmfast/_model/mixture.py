"""A mixture's parameters, as the kernels take them."""

import math
from typing import NamedTuple

import numpy as np

from .._kernels import Sizes, new, threads
from .._kernels.passes.sweep import Gaussians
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


class Noise(NamedTuple):
    """A component of constant density: one over the volume of a box, inside it and outside."""

    weight: float
    bounds: np.ndarray  # (2, d): the box's corners

    @property
    def log_widths(self) -> np.ndarray:
        """In bits."""
        return np.log2(self.bounds[1] - self.bounds[0])


class Mixture(NamedTuple):
    """p(x) = sum over k of weights[k] N(x | means[k], covariances[k]), with any noise."""

    layout: Layout
    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    covariances: np.ndarray  # in the layout's shape
    factors: np.ndarray  # upper triangular U, with U U' = inverse(covariance)
    log_weights: np.ndarray  # (K,): the E step's constants; log(weights), except for Bayes
    is_estimate: bool = False  # an M step made these covariances, so they are regularised
    floored: float = math.inf  # how much it mattered, at most: trace(precision @ what was added)
    axes: np.ndarray | None = None  # of a model with constrained ones, for the next M step
    posterior: Posterior | None = None
    noise: Noise | None = None  # its weight and the others sum to one
    shrinkage: np.ndarray | None = None  # (K,): the share of each covariance that is borrowed
    dof: np.ndarray | None = None  # (K,): the components are Student's t, and `covariances` scales

    @classmethod
    def build(
        cls, layout: Layout, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> "Mixture":
        factors = layout.inverse_factors(covariances)
        return cls(layout, weights, means, covariances, factors, logarithms(weights))

    @classmethod
    def around(cls, centres: np.ndarray, scales: np.ndarray | None = None) -> "Mixture":
        """Its joints, not normalised, are in proportion to minus squared distances in `scales`."""
        ones = np.ones(len(centres))
        layout = SPHERICAL if scales is None else DIAG
        factors = ones[:, None] if scales is None else np.ones(centres.shape) / scales
        return cls(layout, ones, centres, factors**-2, factors, np.zeros(len(centres)))

    def gaussians(self, normalised: bool = True) -> Gaussians:
        strides = self.layout.strides(self.means.shape[1])
        noise, log_widths = (
            (self.noise.weight, self.noise.log_widths) if self.noise else (0.0, None)
        )
        parts = self.means, self.factors, strides, self.log_weights, normalised
        return Gaussians(*parts, self.covariances, noise, log_widths, self.dof)

    def variances(self) -> np.ndarray:
        return self.layout.diagonals(self.covariances)

    def deviations(self) -> np.ndarray:
        """(K, d)."""
        return np.broadcast_to(np.sqrt(self.variances()), self.means.shape)

    def precision_diagonals(self) -> np.ndarray:
        return self.layout.precision_diagonals(self.factors)


def logarithms(weights: np.ndarray) -> np.ndarray:
    return np.array([math.log(w) if w else -math.inf for w in weights.tolist()])
