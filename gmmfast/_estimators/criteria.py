"""The information criteria of a fitted mixture."""

import warnings
from typing import Any

import numpy as np

from .._em import predictions
from . import hooks, scoring


class CollapseWarning(UserWarning):
    """A criterion was asked of a fit that only the regulariser holds up."""


def _criterion(self: Any, name: str, X: Any, sample_weight: Any, errors: Any) -> float:
    total, weight = scoring.weighted_total(
        self, X, sample_weight, errors, predictions.answer_for(name), True
    )
    if np.any(getattr(self, "collapsed_", False)):
        optimism = self._remembered().optimism
        total -= weight * optimism
        effect = "counts only what new rows would repeat" if optimism else "may be too low"
        warnings.warn(
            f"Components {np.flatnonzero(self.collapsed_).tolist()} have collapsed: the "
            f"regulariser, not the data, sets their likelihood, so this {name} {effect}. "
            "Use fewer components or a simpler covariance_type, or let gmmfast.select choose.",
            CollapseWarning,
            stacklevel=3,
        )
    return float(predictions.criterion(name, total, weight, self._n_parameters()))


def aic(self: Any, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
    """Akaike's criterion, -2 log L + 2 p. Lower is better. Warns if `collapsed_`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    sample_weight : array-like of shape (n_samples,), default=None
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    aic : float
    """
    return _criterion(self, "aic", X, sample_weight, error_covariances)


def bic(self: Any, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
    """The Bayesian criterion, -2 log L + p log n. Lower is better. Warns if `collapsed_`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    sample_weight : array-like of shape (n_samples,), default=None
        Counts: n is their sum.
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    bic : float
    """
    return _criterion(self, "bic", X, sample_weight, error_covariances)


def icl(self: Any, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
    """The integrated completed likelihood: `bic` - 2 sum of log(largest responsibility).

    Lower is better, and it favours components that do not overlap. Warns if `collapsed_`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    sample_weight : array-like of shape (n_samples,), default=None
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    icl : float
    """
    hooks.refuse(self, {"icl": True}, hooks.SCORING)
    return _criterion(self, "icl", X, sample_weight, error_covariances)
