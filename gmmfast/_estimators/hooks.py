"""Living with code written for scikit-learn's classes: subclasses, and patching."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import MappingProxyType
from typing import Any

from sklearn.mixture import _gaussian_mixture

SKLEARN_DEFAULTS = MappingProxyType(
    {"tol": 1e-3, "reg_covar": 1e-6, "max_iter": 100, "init_params": "kmeans"}
)

SCORING = (
    "_estimate_log_prob",
    "_estimate_log_weights",
    "_estimate_weighted_log_prob",
    "_estimate_log_prob_resp",
)
FITTING = (
    *SCORING,
    "_e_step",
    "_m_step",
    "_initialize",
    "_initialize_parameters",
    "_check_parameters",
    "_compute_lower_bound",
    "_get_parameters",
    "_set_parameters",
    "_estimate_weights",
    "_estimate_means",
    "_estimate_precisions",
    "_estimate_wishart_full",
    "_estimate_wishart_tied",
    "_estimate_wishart_diag",
    "_estimate_wishart_spherical",
    "_check_weights_parameters",
    "_check_means_parameters",
    "_check_precision_parameters",
    "_checkcovariance_prior_parameter",
)


# Functions of scikit-learn's M step that programs replace in its module, for the same purpose.
_FUNCTIONS = {
    name: vars(_gaussian_mixture)[name]
    for name in ("_estimate_gaussian_parameters", "_compute_precision_cholesky")
}


@cache
def _foreign_classes(cls: type) -> tuple[type, ...]:
    ours = "gmmfast", "sklearn", "builtins"
    return tuple(base for base in cls.__mro__ if base.__module__.partition(".")[0] not in ours)


def overridden(model: Any, names: tuple[str, ...]) -> list[str]:
    """Those of these methods that a subclass, or the instance itself, replaces."""
    owners = (model, *_foreign_classes(model.__class__))
    found = [name for owner in owners for name in vars(owner).keys() & names]
    if names is FITTING:
        found += [
            name for name, own in _FUNCTIONS.items() if vars(_gaussian_mixture)[name] is not own
        ]
    return found


def refuse(model: Any, features: dict[str, Any], names: tuple[str, ...] = FITTING) -> None:
    """Refuse any of these features that is in use, if the model has hooks that they would skip."""
    if (used := [name for name, value in features.items() if value]) and (
        found := overridden(model, names)
    ):
        raise ValueError(
            f"{type(model).__name__} overrides {', '.join(sorted(found))}, so it runs on "
            f"scikit-learn's code, which does not support {', '.join(used)}."
        )


def sklearn_settings(model: Any) -> dict[str, Any]:
    """scikit-learn's default for each setting that is "auto"."""
    return {
        name: value
        for name, value in SKLEARN_DEFAULTS.items()
        if isinstance(given := getattr(model, name), str) and given == "auto"
    }


@contextmanager
def resolved(model: Any) -> Iterator[None]:
    """Give scikit-learn's own code values that it understands, for the time it runs."""
    settings = sklearn_settings(model)
    model.__dict__.update(settings)
    try:
        yield
    finally:
        model.__dict__.update(dict.fromkeys(settings, "auto"))
