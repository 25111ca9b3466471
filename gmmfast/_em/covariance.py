"""The 14 covariance models, as one table.

Component k's covariance is volume_k * axes_k' diag(shape_k) axes_k, with det(shape) = 1. A name
gives volume, shape and axes as Equal across components, Variable, or the Identity. The estimates
maximise the M step's objective (Celeux and Govaert, 1995), given regularised scatters W_k.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._kernels.axes import common_axes, eigen
from .._model.layout import DIAG, FULL, SPHERICAL, TIED, Layout
from .._model.mixture import Mixture

# From the previous M step's answer, a few inner steps raise the objective, which is all EM needs.
# With none, the steps run to convergence, which has taken up to several hundred.
WARM_STEPS, COLD_STEPS = 2, 2000


class Inner(NamedTuple):
    """What an estimate knows besides the scatters and counts."""

    layout: Layout
    previous: Mixture | None
    steps: int


Estimated = tuple[np.ndarray, np.ndarray | None]  # covariances, and any axes for the next M step
Estimate = Callable[[np.ndarray, np.ndarray, Inner], Estimated]


def _volumes(matrices: np.ndarray, layout: Layout) -> np.ndarray:
    """det(W)^(1/d), shaped to divide the matrices."""
    if not layout.is_square:
        return np.exp(np.log(matrices).mean(1, keepdims=True))
    return np.exp(-2 * np.log(layout.diagonals(layout.factorise(matrices).factors)).mean(1))[
        :, None, None
    ]


def _free(W: np.ndarray, counts: np.ndarray, inner: Inner) -> Estimated:
    return W / inner.layout.each(counts), None


def _equal(W: np.ndarray, counts: np.ndarray, inner: Inner) -> Estimated:
    return np.repeat(W.sum(0, keepdims=True) / counts.sum(), len(W), axis=0), None


def _equal_volume(W: np.ndarray, counts: np.ndarray, inner: Inner) -> Estimated:
    volumes = _volumes(W, inner.layout)
    return W / volumes * (volumes.sum() / counts.sum()), None


def _proportional(W: np.ndarray, counts: np.ndarray, inner: Inner) -> Estimated:
    """volume_k * C, alternating C = sum(W_k / volume_k) and volume_k = tr(W_k / C) / (d n_k)."""
    d, flat, total = W.shape[1], W.reshape(len(W), -1), counts.sum(keepdims=True)
    # Covariances of one shape have traces in the ratio of their volumes.
    volumes = inner.previous.variances().sum(1) if inner.previous else np.ones(len(W))
    for step in range(inner.steps):
        shared = np.einsum("k,k...->...", 1 / volumes, W)[None]
        shared, factor, *_ = inner.layout.factorise(shared, total)
        before = volumes
        volumes = np.einsum("ki,i->k", flat, inner.layout.squared(factor).ravel()) / (d * counts)
        if step >= WARM_STEPS and not np.ptp(np.log(volumes / before)) > 1e-13:
            break
    return inner.layout.each(volumes) * shared, None


def _assemble(variances: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return FULL.squared((axes * np.sqrt(variances)[:, :, None]).swapaxes(1, 2))


def _own_axes(along_axes: Estimate) -> Estimate:
    """Each component on the eigenvectors of its scatter, ranked by their eigenvalues."""

    def estimate(W: np.ndarray, counts: np.ndarray, inner: Inner) -> Estimated:
        values, axes = eigen(W, inner.previous.axes if inner.previous else None)
        return _assemble(along_axes(values, counts, inner._replace(layout=DIAG))[0], axes), axes

    return estimate


def _shared_axes(along_axes: Estimate) -> Estimate:
    """All components on one set of axes, improved by plane rotations."""

    def estimate(W: np.ndarray, counts: np.ndarray, inner: Inner) -> Estimated:
        if inner.previous is None:
            start = eigen(W.sum(0, keepdims=True))[1]
        elif inner.previous.axes is not None:
            start = inner.previous.axes
        else:
            # Covariances in this model share their axes with any uneven blend of them.
            blend = np.einsum(
                "k,kij->ij", np.sqrt(2 + np.arange(len(W))), inner.previous.covariances
            )
            start = eigen(blend[None])[1]
        values, axes = common_axes(W, counts if along_axes is _free else None, start, inner.steps)
        return _assemble(along_axes(values, counts, inner._replace(layout=DIAG))[0], axes), axes

    return estimate


class CovarianceModel(NamedTuple):
    name: str
    layout: Layout  # the simplest that holds it
    estimate: Estimate | None  # None: scatter / count, which the update kernel does itself

    def freed(self) -> "CovarianceModel":
        """The model that gives every component its own covariance, of this one's shape."""
        return TYPES[self.layout.own.name]

    def rows_needed(self, d: int) -> int:
        """By a component, for its scatter to determine what is its own; by all, if tied."""
        if self.layout.is_square and self.name != "VEE":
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
        CovarianceModel("EII", SPHERICAL, _equal),
        CovarianceModel("VII", SPHERICAL, None),
        CovarianceModel("EEI", DIAG, _equal),
        CovarianceModel("VEI", DIAG, _proportional),
        CovarianceModel("EVI", DIAG, _equal_volume),
        CovarianceModel("VVI", DIAG, None),
        CovarianceModel("EEE", TIED, None),
        CovarianceModel("VEE", FULL, _proportional),
        CovarianceModel("EVE", FULL, _shared_axes(_equal_volume)),
        CovarianceModel("VVE", FULL, _shared_axes(_free)),
        CovarianceModel("EEV", FULL, _own_axes(_equal)),
        CovarianceModel("VEV", FULL, _own_axes(_proportional)),
        CovarianceModel("EVV", FULL, _equal_volume),
        CovarianceModel("VVV", FULL, None),
    ]
}
# scikit-learn's four names are the layouts, each with no further constraint.
TYPES = MODELS | {model.layout.name: model for model in MODELS.values() if model.estimate is None}
