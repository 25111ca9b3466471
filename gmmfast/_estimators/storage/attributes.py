"""Between a `Mixture` and the fitted attributes, which have the last word on the parameters.

Users assign and edit those attributes. `covariances_` and `precisions_cholesky_` say the same
thing twice, so whichever changed last is believed, and the other is derived from it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._em import TYPES
from ..._em.sweep import Packings
from ..._kernels.digest import digest
from ..._model import IllDefinedError, Layout, Mixture, groups
from ..inputs import parameters

FORMS = ("covariances_", "precisions_cholesky_")
NOISE = ("noise_weight_", "noise_bounds_")
PARAMETERS = ("weights_", "means_", *FORMS, *NOISE, "scales_", "dof_")


def _fingerprint(value: Any) -> tuple[Any, ...]:
    array = np.asarray(value)
    return array.shape, array.dtype.char, repr(value) if array.dtype == object else digest(array)


class Reading(NamedTuple):
    """The parameters as they were when they were last looked at."""

    prints: dict[str, tuple[Any, ...]]
    newer: str | None  # the form to believe; None if they agree
    mixture: Mixture | None = None  # built and checked from them, once it has been needed
    packings: Packings | None = None  # of that mixture


class Watch:
    """Follows edits to one model's parameters. It changes in place, so that scoring leaves the
    model's own attributes alone."""

    def __init__(self, prints: dict[str, tuple[Any, ...]], newer: str | None) -> None:
        self.reading = Reading(prints, newer)
        self.touched = FORMS[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy leaves out what was built from the parameters."""
        return Watch, self.reading[:2], {"touched": self.touched}

    def look(self, state: dict[str, Any]) -> Reading:
        prints, reading = _prints(state), self.reading
        if prints != reading.prints:
            edited = [form for form in FORMS if prints.get(form) != reading.prints.get(form)]
            newer = self.touched if len(edited) == 2 else edited[0] if edited else reading.newer
            reading = self.reading = Reading(prints, newer)
        return reading


class Form:
    """An attribute that notes its use, since an edit in place begins by getting the array."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if self.name not in (state := vars(model)):
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {self.name!r}")
        _watch(state).touched = self.name
        return state[self.name]

    def __set__(self, model: Any, value: Any) -> None:
        vars(model)[self.name] = value
        note_assignment(model, self.name)

    def __delete__(self, model: Any) -> None:
        self.__get__(model)
        del vars(model)[self.name]


def _prints(state: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    return {name: _fingerprint(state[name]) for name in PARAMETERS if name in state}


def _watch(state: dict[str, Any]) -> Watch:
    return state.get("_watch") or Watch({}, None)


def note_assignment(model: Any, newer: str | None) -> None:
    """Record which form is the newer; None says that they agree."""
    vars(model)["_watch"] = Watch(_prints(vars(model)), newer)


def look(model: Any) -> Reading:
    return _watch(vars(model)).look(vars(model))


def last_prints(model: Any) -> dict[str, tuple[Any, ...]]:
    """Without looking again."""
    return _watch(vars(model)).reading.prints


def _array(model: Any, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    state = vars(model)
    array = np.array(state[name] if name in state else getattr(model, name), float, order="C")
    if shape is not None and array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but means_ and covariance_type="
            f"{model.covariance_type!r} call for {shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def reading(model: Any) -> Reading:
    """With the mixture that the attributes describe now."""
    layout, now = TYPES[model.covariance_type].layout, look(model)
    if now.mixture is None or now.mixture.layout is not layout:
        now = now._replace(
            mixture=_with_noise(model, _mixture(model, layout, now.newer)), packings={}
        )
        _watch(vars(model)).reading = now
    return now


def read(model: Any) -> Mixture:
    """The mixture that the attributes describe now. It must not be edited."""
    mixture = reading(model).mixture
    assert mixture is not None
    return mixture


def _mixture(model: Any, layout: Layout, newer: str | None) -> Mixture:
    means = _array(model, "means_")
    if means.ndim != 2:
        raise ValueError(f"means_ must have shape (n_components, n_features), not {means.shape}.")
    public, shape = layout.public_shape(*means.shape), layout.shape(*means.shape)
    weights = _array(model, "weights_", means.shape[:1])
    if not (weights.min() >= 0 and 0 < weights.sum() < math.inf):
        raise ValueError(f"weights_ must be finite, not negative and not all zero: {weights}.")
    if "dof_" in vars(model):  # Student's t keeps its scales alone
        if (dof := _array(model, "dof_", weights.shape)).min() <= 0:
            raise ValueError(f"dof_ must be positive: {dof}.")
        scales = parameters.matrices(model.scales_, layout, means.shape, "scales_")
        return Mixture(layout, weights, means, *scales, dof=dof)
    if newer is None:
        covariances, factors = (_array(model, form, public).reshape(shape) for form in FORMS)
        return Mixture(layout, weights, means, covariances, factors)
    given = _array(model, newer, public).reshape(shape)
    if newer == FORMS[0] and not layout.is_symmetric(given):
        raise ValueError("covariances_ is not symmetric.")
    try:  # any F with F F' = precision serves as a factor, as it does in scikit-learn
        if newer == FORMS[1]:
            given = layout.squared(layout.inverse_factors(layout.squared(given, False)))
        return Mixture.build(layout, weights, means, given)
    except IllDefinedError:
        raise ValueError(f"{newer} does not give positive definite covariances.") from None


def _with_noise(model: Any, mixture: Mixture) -> Mixture:
    if "noise_weight_" not in vars(model):
        return mixture
    weight = float(_array(model, "noise_weight_", ()))
    bounds = _array(model, "noise_bounds_", (2, mixture.means.shape[1]))
    if not (0 <= weight <= 1 and (bounds[0] < bounds[1]).all()):
        raise ValueError("noise_weight_ must be from 0 to 1, and noise_bounds_ must enclose a box.")
    return mixture._replace(noise=max(weight, 1e-300), box=bounds)


def write(model: Any, mixture: Mixture, dtype: Any = np.float64) -> None:
    """Set the attributes, as `dtype` if its range holds them."""
    shape = mixture.layout.public_shape(*mixture.means.shape)
    if dtype != np.float64:
        largest = max(mixture.precision_diagonals().max(), mixture.variances().max())
        dtype = np.float64 if largest > 1e36 else dtype
    least = np.finfo(dtype).tiny * (mixture.weights > 0)
    matrices = mixture.covariances.reshape(shape).astype(dtype)
    weights, means = np.maximum(mixture.weights, least).astype(dtype), mixture.means.astype(dtype)
    vars(model).update(weights_=weights, means_=means)
    if mixture.dof is not None:
        vars(model).update(scales_=matrices, dof_=mixture.dof.astype(dtype))
    else:
        precisions = np.empty(mixture.factors.shape, dtype)
        for group in groups(precisions):
            precisions[group] = mixture.layout.squared(mixture.factors[group])
        factors = mixture.factors.reshape(shape).astype(dtype)
        vars(model).update(
            covariances_=matrices,
            precisions_cholesky_=factors,
            precisions_=precisions.reshape(shape),
        )
    for name in NOISE:
        vars(model).pop(name, None)
    if mixture.noise:
        vars(model).update(noise_weight_=mixture.noise, noise_bounds_=mixture.box.copy())
    note_assignment(model, None)


def keep(model: Any, mixture: Mixture) -> None:
    """Spare the next call from building the Gaussian mixture that has just been written.

    Only streams do this: after a whole fit, it would hold two more copies of large covariances.
    """
    state = vars(model)
    if state["means_"].dtype == np.float64:  # otherwise the attributes are rounded
        weights = state["weights_"].copy()
        matrices = mixture.covariances, mixture.factors
        plain = Mixture(mixture.layout, weights, mixture.means, *matrices)
        watch = _watch(state)
        watch.reading = watch.reading._replace(mixture=plain, packings={})


def hold(model: Any, mixture: Mixture, dtype: Any = np.float64) -> None:
    """Set every fitted attribute, for a mixture that no fit made."""
    model.n_components, model.n_features_in_ = mixture.means.shape
    write(model, mixture, dtype)
    vars(model).update(
        converged_=True,
        n_iter_=0,
        lower_bound_=-math.inf,
        lower_bounds_=[],
        collapsed_=np.zeros(model.n_components, bool),
        shrinkage_=np.zeros(model.n_components) if mixture.shrinkage is None else mixture.shrinkage,
    )
