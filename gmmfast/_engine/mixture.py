"""A mixture's parameters, as the kernels take them."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._kernels.sweep import Gaussians
from .._kernels.update import factorise, times_transpose

ILL_DEFINED = (
    "Fitting the mixture model failed because some components have ill-defined empirical "
    "covariance (for instance caused by singleton or collapsed samples). Try to decrease the "
    "number of components, increase reg_covar, or scale the input data."
)


class IllDefinedError(ValueError):
    """A covariance is not positive definite."""


def shape_of(layout: str, n_components: int, d: int) -> tuple[int, ...]:
    """Of covariances, factors and scatters. Shared axes keep length one, so that they broadcast."""
    return {
        "full": (n_components, d, d),
        "tied": (1, d, d),
        "diag": (n_components, d),
        "spherical": (n_components, 1),
    }[layout]


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """Of an array in any layout, as a read-only view."""
    return matrices.diagonal(0, 1, 2) if matrices.ndim == 3 else matrices


def add_to_diagonals(matrices: np.ndarray, values: np.ndarray) -> None:
    """In place, in any layout."""
    (np.einsum("kii->ki", matrices) if matrices.ndim == 3 else matrices)[...] += values


def as_full(matrices: np.ndarray, n_components: int, d: int) -> np.ndarray:
    """An array in any layout, as (K, d, d)."""
    square = matrices if matrices.ndim == 3 else matrices[:, :, None] * np.eye(d)
    return np.broadcast_to(square, (n_components, d, d))


def per_component(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Values of shape (K,), shaped to multiply `like`."""
    return values[:, None, None] if like.ndim == 3 else values[:, None]


def squared(factors: np.ndarray) -> np.ndarray:
    """U U' for factors in any layout."""
    is_matrix = factors.ndim == 3 and factors.shape[1] > 1
    return times_transpose(factors, factors) if is_matrix else factors**2


def log_dets(factors: np.ndarray, d: int) -> np.ndarray:
    """log det of each covariance, from its precision factor in any layout."""
    return -2 * d * np.log(diagonals(factors)).mean(1)


def misfits(factors: np.ndarray, scatters: np.ndarray, counts: np.ndarray, d: int) -> np.ndarray:
    """log det C + trace(inverse(C) S) - d, for covariances C and rows of covariance S.

    It is -2 times the mean log density of those rows, less a constant; log det S where C is S.
    """
    traces = (squared(factors) * scatters).reshape(len(factors), -1).sum(1) / counts
    return log_dets(factors, d) + traces * (d / factors.shape[1]) - d


def inverse_factors(matrices: np.ndarray) -> np.ndarray:
    """Upper triangular U with U U' = inverse(matrix), in the same layout."""
    _, factors, held = factorise(matrices, np.ones(len(matrices)), np.zeros(matrices.shape[1]), 0.0)
    if math.isnan(sum(held.tolist())):
        raise IllDefinedError(ILL_DEFINED)
    return factors


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Of positive definite matrices in any layout."""
    return squared(inverse_factors(matrices))


class Mixture(NamedTuple):
    """p(x) = sum over k of weights[k] N(x | means[k], covariances[k]), in float64."""

    layout: str  # "full", "tied", "diag" or "spherical"
    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    covariances: np.ndarray  # see `shape_of`
    factors: np.ndarray  # upper triangular U, with U U' = inverse(covariance)
    log_weights: np.ndarray  # (K,): the E step's constants; log(weights), except for Bayes
    is_estimate: bool = False  # an M step made these covariances, so they are regularised
    state: Any = None  # what the update that made this wants back: axes, or a posterior

    @classmethod
    def build(
        cls, layout: str, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray,
        factors: np.ndarray | None = None,
    ) -> "Mixture":  # fmt: skip
        if factors is None:
            factors = inverse_factors(covariances)
        logs = [math.log(w) if w else -math.inf for w in weights.tolist()]
        return cls(layout, weights, means, covariances, factors, np.array(logs))

    @property
    def gaussians(self) -> Gaussians:
        return Gaussians(self.layout, self.means, self.factors, self.log_weights)

    @property
    def is_square(self) -> bool:
        return self.factors.ndim == 3

    def precision_diagonals(self) -> np.ndarray:
        factors = self.factors
        return np.einsum("kij,kij->ki", factors, factors) if self.is_square else factors**2
