"""`adapt` and `statistics`: a fitted mixture as the background of speaker and image models."""

import copy
import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._data import ERRORS, counted
from .._em import TYPES, adaptation
from .._em.adaptation import GROUPS
from .._kernels import threads
from .._model import Stats
from . import hooks
from .inputs import settings
from .inputs.arguments import as_source, numbered
from .storage import attributes


class Statistics(NamedTuple):
    """Sums over rows, each weighted by its responsibility. With groups, the three arrays have a
    first axis of one entry for each.

    Attributes
    ----------
    counts : ndarray of shape (n_components,)
    firsts : ndarray of shape (n_components, n_features)
        Of x.
    seconds : ndarray
        Of x ** 2, shaped as `firsts`, for a diagonal or spherical model. Otherwise of outer(x, x),
        of shape (n_components, n_features, n_features).
    groups : ndarray, or None
        Their sorted names.
    """

    counts: np.ndarray
    firsts: np.ndarray
    seconds: np.ndarray
    groups: np.ndarray | None = None


def _sums(stats: Stats) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    seconds = stats.scatters_about(np.zeros(stats.means.shape))
    return stats.counts, stats.counts[:, None] * stats.means, seconds


def statistics(
    self: Any,
    X: Any,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    error_covariances: Any = None,
) -> Statistics:
    """Each component's count and moments: the Baum-Welch statistics.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Gaps, and values with errors, count by their expectations.
    groups : array-like of shape (n_samples,), default=None
        The name of each row's utterance or image.
    sample_weight : array-like of shape (n_samples,), default=None
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    statistics : Statistics
        With `counts`, `firsts`, `seconds` and `groups`.
    """
    check_is_fitted(self)
    hooks.refuse(self, {"statistics": True}, hooks.SCORING)
    names, numbers = (None, None) if groups is None else numbered(groups)
    data = as_source(self, X, sample_weight, {GROUPS: numbers, ERRORS: error_covariances})
    with threads.limit(self.n_jobs):
        if names is None:
            return Statistics(*_sums(adaptation.of_all(data, self._read())))
        found = adaptation.by_group(data, self._read())
    if not found:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    nothing = next(iter(found.values())).scaled(0.0)
    counts, firsts, seconds = zip(
        *(_sums(found.get(g, nothing)) for g in range(len(names))), strict=True
    )
    return Statistics(np.array(counts), np.array(firsts), np.array(seconds), names)


def adapt(
    self: Any,
    X: Any,
    relevance: float = 16,
    parameters: str | Iterable[str] = ("means",),
    *,
    sample_weight: Any = None,
    error_covariances: Any = None,
) -> Any:
    """A copy, moved towards some rows by one step of MAP adaptation.

    A component with a count of n moves n / (n + relevance) of the way. Fixed values stay.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    relevance : float, default=16
        How many rows each component's present parameters are worth.
    parameters : iterable of {"weights", "means", "covariances"}, default=("means",)
        Those that move.
    sample_weight : array-like of shape (n_samples,), default=None
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    model : GaussianMixture
    """
    check_is_fitted(self)
    hooks.refuse(self, {"adapt": True})
    moving = [parameters] if isinstance(parameters, str) else list(parameters)
    if not moving or not set(moving) <= set(settings.FIXABLE):
        raise ValueError(f"parameters must be among {settings.FIXABLE}, got {parameters!r}.")
    if not (isinstance(relevance, Real) and 0 < float(relevance) < math.inf):
        raise ValueError(f"relevance must be a positive number, got {relevance!r}.")
    mixture, covariance = self._read(), TYPES[self.covariance_type]
    fixed = settings.fixed_values(
        self.fixed or {}, covariance, mixture.means.shape, bool(mixture.noise)
    )
    data = counted(as_source(self, X, sample_weight, {ERRORS: error_covariances}))
    with threads.limit(self.n_jobs):
        stats = adaptation.of_all(data, mixture)
        mixture = adaptation.adapted(mixture, covariance, stats, relevance, moving, fixed)
    model = copy.deepcopy(self)
    attributes.hold(model, mixture, np.result_type(np.asarray(self.means_), "f"))
    model._remember(self._memory._replace(stream=None, log_likelihood=None))
    return model
