"""Checks of mixture parameters that a user or a file supplies. Each returns a float64 copy.

scikit-learn's checks of matrices are not used: they call LAPACK, whose threads then spin against
the fit, and their tolerances depend on the data's scale. The messages match theirs.
"""

import inspect
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.mixture._gaussian_mixture import _check_weights

from ..._em import TYPES
from ..._em.objective import obeys
from ..._model import IllDefinedError, Layout, Mixture
from .lazy_inputs import unwrapped


def array(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    given = np.asarray(unwrapped(value))
    checked = given.astype(np.float64, "C", "safe" if given.dtype.kind == "c" else "unsafe")
    if checked.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {checked.shape}"
        )
    if np.count_nonzero(np.isfinite(checked)) < checked.size:
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return checked


def weights(value: Any, n_components: int) -> np.ndarray:
    checked = array(value, (n_components,), "weights")
    shares = checked.tolist()
    slack = 1e-6 if np.asarray(value).dtype == np.float32 else 1e-9  # scikit-learn 1.6 gives none
    if min(shares) < 0 or abs(sum(shares) - 1) > slack:  # scikit-learn has the last word
        takes_namespace = "xp" in inspect.signature(_check_weights).parameters  # from 1.8
        _check_weights(np.asarray(value), n_components, **{"xp": np} if takes_namespace else {})
    return checked


def matrices(
    value: Any, layout: Layout, shape: tuple[int, int], noun: str
) -> tuple[np.ndarray, np.ndarray]:
    """Covariances or precisions for means of `shape`, in the layout's shape, and U with U U' their
    inverse."""
    name = f"{layout.name} {noun}"
    checked = array(value, layout.public_shape(*shape), name).reshape(layout.shape(*shape))
    with suppress(IllDefinedError):
        if layout.is_symmetric(checked):
            return checked, layout.inverse_factors(checked)
    wanted = "symmetric, positive-definite" if layout.is_square else "positive"
    raise ValueError(f"'{name}' should be {wanted}")


def mixture(given_weights: Any, means: Any, covariances: Any, covariance_type: str) -> Mixture:
    """A whole mixture, which must obey its covariance model."""
    model, shape = TYPES[covariance_type], np.shape(means)
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"means must have shape (n_components, n_features), but got {shape}.")
    checked = weights(given_weights, shape[0]), array(means, shape, "means")
    result = Mixture.build(
        model.layout, *checked, matrices(covariances, model.layout, shape, "covariance")[0]
    )
    if not obeys(result, model):
        raise ValueError(f"The covariances do not obey the constraints of {model.name}.")
    return result


def check_agreement(mixture: Mixture, dtype: np.dtype) -> None:
    """That the factors are those of the covariances, to the rounding of `dtype`."""
    layout, factors = mixture.layout, mixture.factors
    if (layout.diagonals(factors) <= 0).any() or (layout.is_square and np.tril(factors, -1).any()):
        raise ValueError("precisions_cholesky_ is not upper triangular with a positive diagonal")
    terms = (layout.squared(factors) * mixture.covariances).reshape(*factors.shape[:2], -1)
    if (np.abs(terms.sum(2) - 1) > 1e-6 + 1e3 * np.finfo(dtype).eps * np.abs(terms).sum(2)).any():
        raise ValueError("covariances_ and precisions_cholesky_ disagree")
