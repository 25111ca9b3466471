"""The 14 covariance models, as one table.

Component k's covariance is volume_k * axes_k' diag(shape_k) axes_k, with det(shape) = 1. A name
gives volume, shape and axes as Equal across components, Variable, or the Identity. The estimates
maximise the M step's objective (Celeux and Govaert, 1995), given regularised scatters W_k.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._kernels.axes import common_axes, eigen
from .._kernels.update import factorise, times_transpose
from .mixture import Mixture, diagonals, per_component

# From the previous M step's answer, a few inner steps raise the objective, which is all EM needs.
_WARM_STEPS, _COLD_STEPS = 2, 2000
_TOLERANCE = 1e-13

# (scatters, counts, the previous mixture) -> (covariances, the state to keep in the next mixture)
Estimate = Callable[[np.ndarray, np.ndarray, Mixture | None], tuple[np.ndarray, Any]]


def _volumes(matrices: np.ndarray) -> np.ndarray:
    """det(W)^(1/d), shaped to divide the matrices; NaN unless positive definite."""
    if matrices.ndim == 2:
        return np.exp(np.log(matrices).mean(1, keepdims=True))
    _, factors, held = factorise(matrices, np.ones(len(matrices)), np.zeros(len(matrices[0])), 0.0)
    return np.exp(held - 2 * np.log(diagonals(factors)).mean(1))[:, None, None]


def _free(W: np.ndarray, counts: np.ndarray, _: Mixture | None) -> tuple[np.ndarray, None]:
    return W / per_component(counts, W), None


def _equal(W: np.ndarray, counts: np.ndarray, _: Mixture | None) -> tuple[np.ndarray, None]:
    return np.broadcast_to(W.sum(0) / counts.sum(), W.shape), None


def _equal_volume(W: np.ndarray, counts: np.ndarray, _: Mixture | None) -> tuple[np.ndarray, None]:
    volumes = _volumes(W)
    return W / volumes * (volumes.sum() / counts.sum()), None


def _proportional(
    W: np.ndarray, counts: np.ndarray, previous: Mixture | None
) -> tuple[np.ndarray, None]:
    """volume_k * C, alternating C = sum(W_k / volume_k) and volume_k = tr(W_k / C) / (d n_k)."""
    d, flat = W.shape[1], W.reshape(len(W), -1)
    volumes = np.ones(len(W))
    if previous is not None:  # covariances of one shape have traces in the ratio of their volumes
        volumes = diagonals(previous.covariances).sum(1)
    for _ in range(_COLD_STEPS if previous is None else _WARM_STEPS):
        shared = np.einsum("k,k...->...", 1 / volumes, W)[None] / counts.sum()
        if W.ndim == 3:
            _, factor, held = factorise(shared, np.ones(1), np.zeros(d), 0.0)
            precision = times_transpose(factor, factor) + held
        else:
            precision = 1 / shared
        before, volumes = volumes, np.einsum("ki,i->k", flat, precision.ravel()) / (d * counts)
        if previous is None and not np.ptp(np.log(volumes / before)) > _TOLERANCE:
            break
    return per_component(volumes, W) * shared, None


def _assemble(variances: np.ndarray, axes: np.ndarray) -> np.ndarray:
    roots = (axes * np.sqrt(variances)[:, :, None]).swapaxes(1, 2)
    return times_transpose(roots, roots)


def _own_axes(along_axes: Estimate) -> Estimate:
    """Each component on the eigenvectors of its scatter, ranked by their eigenvalues."""

    def estimate(W: np.ndarray, counts: np.ndarray, previous: Mixture | None) -> tuple[Any, Any]:
        values, axes = eigen(W, None if previous is None else previous.state)
        return _assemble(along_axes(values, counts, previous)[0], axes), axes

    return estimate


def _shared_axes(along_axes: Estimate) -> Estimate:
    """All components on one set of axes, improved by plane rotations."""

    def estimate(W: np.ndarray, counts: np.ndarray, previous: Mixture | None) -> tuple[Any, Any]:
        if previous is not None and previous.state is not None:
            start, sweeps = previous.state, _WARM_STEPS
        else:  # a mixture in this model is diagonal on the eigenvectors of its covariances' sum
            blend = (
                W
                if previous is None
                else previous.covariances * (1 + np.arange(len(W)))[:, None, None]
            )
            start, sweeps = eigen(blend.sum(0, keepdims=True))[1], _COLD_STEPS
        values, axes = common_axes(W, counts if along_axes is _free else None, start, sweeps)
        return _assemble(along_axes(values, counts, None)[0], axes), axes

    return estimate


class CovarianceModel(NamedTuple):
    name: str
    layout: str  # the simplest that holds it
    estimate: Estimate | None  # None: scatter / count, which the update kernel does itself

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
