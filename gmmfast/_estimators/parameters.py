"""Checks of mixture parameters that a user or a file supplies. Each returns a float64 copy.

scikit-learn's checks of matrices are not used: they call LAPACK, whose threads then spin against
the fit, and their tolerances depend on the data's scale. The messages match theirs.
"""

from typing import Any

import numpy as np
from sklearn.mixture._gaussian_mixture import _check_weights

from .._engine.mixture import IllDefinedError, Mixture, diagonals, inverse_factors, shape_of
from .._engine.passes import implied_stats
from .._engine.updates.covariance import TYPES
from .._engine.updates.likelihood import Likelihood
from .._engine.updates.regulariser import Regulariser
from .attributes import is_symmetric, public_shape


def array(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    checked = np.asarray(value).astype(
        np.float64, order="C", casting="unsafe" if not np.iscomplexobj(value) else "safe"
    )
    if checked.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {checked.shape}"
        )
    if not np.isfinite(checked).all():
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return checked


def weights(value: Any, n_components: int) -> np.ndarray:
    checked = array(value, (n_components,), "weights")
    if checked.min() < 0 or abs(checked.sum() - 1) > 1e-9:  # scikit-learn has the last word
        _check_weights(np.asarray(value), n_components, xp=np)
    return checked


def matrices(
    value: Any, layout: str, shape: tuple[int, int], noun: str
) -> tuple[np.ndarray, np.ndarray]:
    """Covariances or precisions for means of `shape`, in the engine's shape, and U with U U' their
    inverse."""
    name = f"{layout} {noun}"
    checked = array(value, public_shape(layout, *shape), name).reshape(shape_of(layout, *shape))
    try:
        factors = inverse_factors(checked)
        if checked.ndim == 2 or is_symmetric(checked):
            return checked, factors
    except IllDefinedError:
        pass
    wanted = "positive" if checked.ndim == 2 else "symmetric, positive-definite"
    raise ValueError(f"'{name}' should be {wanted}")


def mixture(given_weights: Any, means: Any, covariances: Any, covariance_type: str) -> Mixture:
    """A whole mixture, which must obey its covariance model."""
    model, shape = TYPES[covariance_type], np.shape(means)
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"means must have shape (n_components, n_features), but got {shape}.")
    result = Mixture.build(
        model.layout, weights(given_weights, shape[0]), array(means, shape, "means"),
        *matrices(covariances, model.layout, shape, "covariance"),
    )  # fmt: skip
    if model.estimate:  # covariances within the model are their own best estimate
        stats = implied_stats(result._replace(weights=np.full(shape[0], 1 / shape[0])), 1.0)
        plain = Likelihood(model, Regulariser(np.zeros(result.covariances.shape[1])))
        found = plain.estimate(
            stats, result._replace(state=None) if model.name[1:] == "VE" else None
        )
        spreads = np.sqrt(diagonals(result.covariances))
        units = spreads[:, :, None] * spreads[:, None] if result.is_square else spreads**2
        if not found or (np.abs(found.covariances - result.covariances) > 1e-3 * units).any():
            raise ValueError(f"The covariances do not obey the constraints of {model.name}.")
    return result
