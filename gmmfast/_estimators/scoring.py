"""What a fitted mixture answers for rows: labels, densities, distances and draws."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.mixture._base import BaseMixture
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._data import ERRORS, Rows, Source, counted
from .._em import Query, predictions
from .._em.predictions import Answer
from .._kernels import threads
from .._kernels.elementary import LN2
from .._model import draws
from . import hooks
from .inputs.arguments import as_source
from .inputs.lazy_inputs import answer_like
from .storage import attributes


def random_for(self: Any, random_state: Any) -> np.random.RandomState:
    """A method's own, or else the estimator's."""
    return check_random_state(self.random_state if random_state is None else random_state)


def query_for(self: Any, data: Source, answer: Answer) -> Query:
    *_, mixture, packings = attributes.reading(self)
    assert mixture is not None
    if mixture.means.shape[1] != data.d:
        raise ValueError(f"X has {data.d} features, but means_ has {mixture.means.shape[1]}.")
    return Query(
        self._scored(mixture),
        answer,
        data.names,
        self._refuses_gaps,
        packings=packings if isinstance(data, Rows) else None,
    )


def per_row(self: Any, X: Any, answer: Answer, sklearn_method: str, extras: dict[str, Any]) -> Any:
    if not hasattr(self, "means_"):  # on a single row, the full check is a tenth of the call
        check_is_fitted(self)
    if hooks.overridden(self, hooks.SCORING):
        hooks.refuse(self, {k: v is not None for k, v in extras.items()}, hooks.SCORING)
        return getattr(BaseMixture, sklearn_method)(self, X)
    data = as_source(self, X, None, extras)
    is_single = data.is_single and getattr(self.means_, "dtype", None) == np.float32
    with threads.limit(self.n_jobs):
        query = query_for(self, data, answer)
        return answer_like(
            X,
            data,
            partial(predictions.per_row, query=query, dtype="float32" if is_single else "float64"),
        )


def weighted_total(
    self: Any,
    X: Any,
    sample_weight: Any,
    errors: Any,
    answer: Answer = predictions.LIKELIHOOD,
    for_criterion: bool = False,
) -> tuple[float, float]:
    """The weighted sum of log densities, and the sum of the weights. For a criterion, a row
    with no value has none."""
    check_is_fitted(self)
    if answer is predictions.LIKELIHOOD and hooks.overridden(
        self, (*hooks.SCORING, "score_samples")
    ):
        hooks.refuse(self, {ERRORS: errors is not None}, (*hooks.SCORING, "score_samples"))
        densities = self.score_samples(X)
        mean = np.average(densities, weights=sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        weight = counted(Rows(densities[:, None], weights)).survey.weight
        return float(mean * weight), weight
    data = counted(as_source(self, X, sample_weight, {ERRORS: errors}))
    weight = data.n if sample_weight is None else data.survey.weight
    if for_criterion and not (weight := data.survey.evidence):
        raise ValueError("Input X has no observed value: all of it is NaN.")
    with threads.limit(self.n_jobs):
        return predictions.total(data, query_for(self, data, answer)), weight


def predict(self: Any, X: Any, *, error_covariances: Any = None) -> Any:
    """The most likely component of each row.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    labels : ndarray of shape (n_samples,)
        -1 for noise. Lazy if X is a Dask collection.
    """
    return per_row(self, X, predictions.LABELS, "predict", {ERRORS: error_covariances})


def predict_proba(self: Any, X: Any, *, error_covariances: Any = None) -> Any:
    """Each row's responsibilities: the posterior probability of each component.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    responsibilities : ndarray of shape (n_samples, n_components)
        With one more column for any noise. Lazy if X is a Dask collection.
    """
    return per_row(self, X, predictions.PROBABILITIES, "predict_proba", {ERRORS: error_covariances})


def score_samples(self: Any, X: Any, *, error_covariances: Any = None) -> Any:
    """The log density of each row, or of its observed part.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    log_density : ndarray of shape (n_samples,)
        Lazy if X is a Dask collection.
    """
    return per_row(self, X, predictions.DENSITIES, "score_samples", {ERRORS: error_covariances})


def score(
    self: Any, X: Any, y: Any = None, sample_weight: Any = None, *, error_covariances: Any = None
) -> float:
    """The weighted mean of `score_samples`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    y : ignored
    sample_weight : array-like of shape (n_samples,), default=None
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    log_likelihood : float
    """
    total, weight = weighted_total(self, X, sample_weight, error_covariances)
    return total / weight


def mahalanobis(self: Any, X: Any, *, error_covariances: Any = None) -> Any:
    """The squared Mahalanobis distance from each row to each component.

    It is squared, as in ``sklearn.covariance``: chi-squared with `n_features` degrees of
    freedom for a component's own rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        With no missing values.
    error_covariances : array-like, default=None
        As for `fit`. A row's is added to each covariance.

    Returns
    -------
    distances : ndarray of shape (n_samples, n_components)
    """
    check_is_fitted(self)
    data = as_source(self, X, None, {ERRORS: error_covariances})
    query = query_for(self, data, predictions.JOINTS)
    distances = query.mixture._replace(
        log_weights=np.zeros(len(self.means_)), noise=0.0, gives_distances=True
    )
    query = query._replace(mixture=distances, refuses_gaps="mahalanobis")
    with threads.limit(self.n_jobs):
        joints = answer_like(X, data, partial(predictions.per_row, query=query))
    joints *= -2 * LN2
    joints += 0.0  # no negative zero
    return joints


def sample(
    self: Any, n_samples: int = 1, random_state: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Draw independent rows.

    Parameters
    ----------
    n_samples : int, default=1
    random_state : int, RandomState or None, default=None
        If None, the estimator's own `random_state`.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    labels : ndarray of shape (n_samples,)
        The component that each row came from, or -1 for noise.
    """
    check_is_fitted(self)
    if n_samples < 1:
        raise ValueError(
            f"Invalid value for 'n_samples': {n_samples}. "
            "The sampling requires at least one sample."
        )
    random = random_for(self, random_state)
    with threads.limit(self.n_jobs):
        return draws.sample(attributes.read(self), int(n_samples), random)
