"""The 14 covariance models, as one table.

Component k's covariance is volume_k * axes_k' diag(shape_k) axes_k, with det(shape) = 1. A name
gives volume, shape and axes as Equal across components, Variable, or the Identity. The estimates
maximise the M step's objective (Celeux and Govaert, 1995), given regularised scatters W_k.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.axes import common_axes, eigen
from ..._kernels.update import factorise
from ..mixture import Mixture, diagonals, per_component, squared

# From the previous M step's answer, a few inner steps raise the objective, which is all EM needs.
WARM_STEPS, COLD_STEPS = 2, 2000


class Inner(NamedTuple):
    """For the estimates that iterate."""

    previous: Mixture | None
    steps: int


# (scatters, counts, inner) -> (covariances, the state to keep in the next mixture)
Estimate = Callable[[np.ndarray, np.ndarray, Inner], tuple[np.ndarray, Any]]


def _volumes(matrices: np.ndarray) -> np.ndarray:
    """det(W)^(1/d), shaped to divide the matrices; NaN unless positive definite."""
    if matrices.ndim == 2:
        return np.exp(np.log(matrices).mean(1, keepdims=True))
    _, factors, held = factorise(matrices, np.ones(len(matrices)), np.zeros(len(matrices[0])), 0.0)
    return np.exp(held - 2 * np.log(diagonals(factors)).mean(1))[:, None, None]


def _free(W: np.ndarray, counts: np.ndarray, _: Inner) -> tuple[np.ndarray, None]:
    return W / per_component(counts, W), None


def _equal(W: np.ndarray, counts: np.ndarray, _: Inner) -> tuple[np.ndarray, None]:
    return np.repeat(W.sum(0, keepdims=True) / counts.sum(), len(W), axis=0), None


def _equal_volume(W: np.ndarray, counts: np.ndarray, _: Inner) -> tuple[np.ndarray, None]:
    volumes = _volumes(W)
    return W / volumes * (volumes.sum() / counts.sum()), None


def _proportional(W: np.ndarray, counts: np.ndarray, inner: Inner) -> tuple[np.ndarray, None]:
    """volume_k * C, alternating C = sum(W_k / volume_k) and volume_k = tr(W_k / C) / (d n_k)."""
    d, flat, total = W.shape[1], W.reshape(len(W), -1), counts.sum(keepdims=True)
    # Covariances of one shape have traces in the ratio of their volumes.
    volumes = diagonals(inner.previous.covariances).sum(1) if inner.previous else np.ones(len(W))
    for step in range(inner.steps):
        shared = np.einsum("k,k...->...", 1 / volumes, W)[None]
        shared, factor, held = factorise(shared, total, np.zeros(d), 0.0)
        before = volumes
        volumes = np.einsum("ki,i->k", flat, squared(factor).ravel()) / (d * counts) + held
        if step >= WARM_STEPS and not np.ptp(np.log(volumes / before)) > 1e-13:
            break
    return per_component(volumes, W) * shared, None


def _assemble(variances: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return squared((axes * np.sqrt(variances)[:, :, None]).swapaxes(1, 2))


def _own_axes(along_axes: Estimate) -> Estimate:
    """Each component on the eigenvectors of its scatter, ranked by their eigenvalues."""

    def estimate(W: np.ndarray, counts: np.ndarray, inner: Inner) -> tuple[np.ndarray, Any]:
        values, axes = eigen(W, inner.previous and inner.previous.state)
        return _assemble(along_axes(values, counts, inner)[0], axes), axes

    return estimate


def _shared_axes(along_axes: Estimate) -> Estimate:
    """All components on one set of axes, improved by plane rotations."""

    def estimate(W: np.ndarray, counts: np.ndarray, inner: Inner) -> tuple[np.ndarray, Any]:
        if inner.previous is None:
            start = eigen(W.sum(0, keepdims=True))[1]
        elif (start := inner.previous.state) is None:
            # Covariances in this model share their axes with any uneven blend of them.
            blend = np.einsum(
                "k,kij->ij", np.sqrt(2 + np.arange(len(W))), inner.previous.covariances
            )
            start = eigen(blend[None])[1]
        values, axes = common_axes(W, counts if along_axes is _free else None, start, inner.steps)
        return _assemble(along_axes(values, counts, inner)[0], axes), axes

    return estimate


class CovarianceModel(NamedTuple):
    name: str
    layout: str  # the simplest that holds it
    estimate: Estimate | None  # None: scatter / count, which the update kernel does itself

    def freed(self) -> "CovarianceModel":
        """The model that gives every component its own covariance, of this one's shape."""
        return TYPES["full" if self.layout == "tied" else self.layout]

    def rows_needed(self, d: int) -> int:
        """By a component, for its scatter to determine what is its own; by all, if tied."""
        if self.layout in ("full", "tied") and self.name != "VEE":
            return d + 1
        return 2 if "V" in self.name else 0

    def n_parameters(self, n_components: int, d: int) -> int:
        """Free parameters of the whole mixture: weights, means, volumes, shapes and axes."""
        copies = {"I": 0, "E": 1, "V": n_components}
        volumes, shapes, axes = (copies[letter] for letter in self.name)
        return n_components * (1 + d) - 1 + volumes + shapes * (d - 1) + axes * d * (d - 1) // 2


MODELS = {
    model.name: model
    for model in [
        CovarianceModel("EII", "spherical", _equal),
        CovarianceModel("VII", "spherical", None),
        CovarianceModel("EEI", "diag", _equal),
        CovarianceModel("VEI", "diag", _proportional),
        CovarianceModel("EVI", "diag", _equal_volume),
        CovarianceModel("VVI", "diag", None),
        CovarianceModel("EEE", "tied", None),
        CovarianceModel("VEE", "full", _proportional),
        CovarianceModel("EVE", "full", _shared_axes(_equal_volume)),
        CovarianceModel("VVE", "full", _shared_axes(_free)),
        CovarianceModel("EEV", "full", _own_axes(_equal)),
        CovarianceModel("VEV", "full", _own_axes(_proportional)),
        CovarianceModel("EVV", "full", _equal_volume),
        CovarianceModel("VVV", "full", None),
    ]
}
# scikit-learn's four names are the layouts, each with no further constraint.
TYPES = MODELS | {model.layout: model for model in MODELS.values() if model.estimate is None}
