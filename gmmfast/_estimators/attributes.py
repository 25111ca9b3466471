"""Between a `Mixture` and the fitted attributes, which are the only copy of the parameters.

Users assign and edit those attributes. `covariances_` and `precisions_cholesky_` say the same
thing twice, so whichever changed last is believed, and the other is derived from it.
"""

import math
from typing import Any

import numpy as np

from .._engine.mixture import IllDefinedError, Mixture, inverse, shape_of, squared
from .._engine.updates.covariance import TYPES

TWINS = ("covariances_", "precisions_cholesky_")


def fingerprint(value: Any) -> bytes:
    """Changes when the values do: an exact sum of the bits along all but the first axis."""
    array = np.asarray(value)
    if array.dtype.char not in "fd" or array.ndim < 2:
        return repr(value).encode() if array.dtype == object else array.tobytes()
    if array.nbytes <= 4096:
        return array.tobytes()
    return array.view(f"u{array.itemsize}").reshape(len(array), -1).sum(1).tobytes()


def note_assignment(model: Any, name: str | None) -> None:
    """Record which twin is the newer; None says that they agree."""
    state = vars(model)
    state["_twins"] = (name, *(fingerprint(state.get(twin, 0)) for twin in TWINS))


def newer_twin(state: dict[str, Any]) -> str | None:
    """The twin to believe; None if they agree."""
    name, *prints = state.get("_twins", (None, b"", b""))
    for twin, recorded in zip(TWINS[::-1], prints[::-1], strict=True):
        if twin in state and fingerprint(state[twin]) != recorded:  # edited in place
            return twin
    return name


def public_shape(layout: str, n_components: int, d: int) -> tuple[int, ...]:
    """scikit-learn's shape for covariances: ours without the shared axis."""
    shape = shape_of(layout, n_components, d)
    return {"tied": shape[1:], "spherical": shape[:1]}.get(layout, shape)


def _array(model: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(getattr(model, name), np.float64, order="C")
    if array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but means_ and covariance_type="
            f"{model.covariance_type!r} call for {shape}."
        )
    return array


def read(model: Any) -> Mixture:
    """The mixture that the attributes describe now."""
    layout, means = TYPES[model.covariance_type].layout, np.asarray(model.means_, float, order="C")
    if means.ndim != 2:
        raise ValueError(f"means_ must have shape (n_components, n_features), not {means.shape}.")
    public, shape = public_shape(layout, *means.shape), shape_of(layout, *means.shape)
    weights, newer = _array(model, "weights_", means.shape[:1]), newer_twin(model.__dict__)
    if not (min(listed := weights.tolist()) >= 0 and 0 < sum(listed) < math.inf):
        raise ValueError(f"weights_ must be finite, not negative and not all zero: {weights}.")
    if newer is None:
        covariances, factors = (_array(model, twin, public).reshape(shape) for twin in TWINS)
        return Mixture.build(layout, weights, means, covariances, factors)
    given = _array(model, newer, public).reshape(shape)
    if newer == TWINS[0] and given.ndim == 3 and not is_symmetric(given):
        raise ValueError("covariances_ is not symmetric.")
    try:  # any F with F F' = precision serves as a factor, as it does in scikit-learn
        covariances = given if newer == TWINS[0] else inverse(squared(given))
        return Mixture.build(layout, weights, means, covariances)
    except IllDefinedError:
        raise ValueError(f"{newer} does not give positive definite covariances.") from None


def is_symmetric(matrices: np.ndarray) -> bool:
    """To float32's precision, in the units of each pair of columns."""
    if matrices.tobytes() == matrices.swapaxes(1, 2).tobytes():
        return True
    spreads = np.sqrt(np.abs(matrices.diagonal(0, 1, 2)))
    skew = np.abs(matrices - matrices.swapaxes(1, 2))
    return bool((skew <= 1e-5 * spreads[:, :, None] * spreads[:, None]).all())


def write(model: Any, mixture: Mixture, dtype: Any = np.float64) -> None:
    """Set the attributes, as `dtype` if its range holds them."""
    shape, precisions = public_shape(mixture.layout, *mixture.means.shape), squared(mixture.factors)
    if dtype != np.float64 and max(precisions.max(), mixture.covariances.max()) > 1e36:
        dtype = np.float64
    model.__dict__.update(
        weights_=mixture.weights.astype(dtype),
        means_=mixture.means.astype(dtype),
        covariances_=mixture.covariances.reshape(shape).astype(dtype),
        precisions_cholesky_=mixture.factors.reshape(shape).astype(dtype),
        precisions_=precisions.reshape(shape).astype(dtype, copy=False),
    )
    note_assignment(model, None)
