"""Reading a fitted mixture: its summary, its distribution in one column, and its clusters."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._data import ERRORS, counted
from .._data.sources import row_weight
from .._em import predictions
from .._em.separation import separation
from .._kernels import threads
from .._model import Mixture, univariate
from .._search import entropy
from . import hooks, scoring
from .inputs.arguments import as_floats, as_source, column_names
from .reports.summary import MixtureSummary
from .reports.tables import components_of, counted_noun
from .storage import attributes


def _values(given: Any) -> np.ndarray:
    """One column, shaped as X is, counts as a vector."""
    values = as_floats(np.asarray(given, float) if np.ndim(given) == 0 else given)
    return values[:, 0] if values.shape[1:] == (1,) else values


def _as_fitted(self: Any) -> tuple[np.ndarray | None, dict[str, float]]:
    """The components' rows and the criteria, as far as the fit left a record of them."""
    mixture, memory = attributes.read(self), self._remembered()
    if not (getattr(self, "n_iter_", 0) and hasattr(self, "n_samples_seen_")):
        return None, {}
    weight = self.n_samples_seen_ / row_weight(memory.typical)
    rows = weight * np.append(mixture.weights, mixture.noise)
    total = memory.log_likelihood
    return rows, {} if total is None else self._criteria(total, weight)


def _remarks(self: Any) -> list[str]:
    """On what the table alone would hide."""
    mixture = attributes.read(self)
    floor = self._memory.regulariser
    is_used = self._in_use()
    notes = []
    is_collapsed = is_used & getattr(self, "collapsed_", False)
    for which, remark in (
        (is_collapsed, "Collapsed: {}. The regulariser, not the data, sets their density."),
        (~is_used, "Unused: {}."),
    ):
        notes += [remark.format(", ".join(map(str, np.flatnonzero(which))))] * bool(which.any())
    if floor and (is_flat := (mixture.deviations() ** 2 < 1.001 * floor.floor).all(0)).any():
        names = ", ".join(np.array(column_names(self))[is_flat][:8])
        notes.append(f"No spread within components, so the sd is the regulariser's: {names}.")
    if not (getattr(self, "converged_", True) or self._memory.stream):
        notes.append("The fit did not converge.")
    return notes


def _on_rows(
    self: Any, X: Any, sample_weight: Any, errors: Any
) -> tuple[np.ndarray, dict[str, float], np.ndarray]:
    """The same, and each component's mean posterior."""
    hooks.refuse(self, {"summary(X)": True}, hooks.SCORING)
    data = counted(as_source(self, X, sample_weight, {ERRORS: errors}))
    with threads.limit(self.n_jobs):
        labelled = predictions.total(
            data, scoring.query_for(self, data, predictions.LABELLED_LIKELIHOOD)
        )
        total = predictions.total(data, scoring.query_for(self, data, predictions.LIKELIHOOD))
        found = separation(data, scoring.query_for(self, data, predictions.PROBABILITIES))
    criteria = self._criteria(total, data.survey.evidence)
    if "bic" in criteria:
        criteria["icl"] = self._criteria(labelled, data.survey.evidence)["bic"]
    criteria |= {"entropy": found.entropy, "smallest_class": float(found.shares.min())}
    return np.append(found.counts, 0)[: len(self.means_) + 1], criteria, found.mean_posteriors


def summary(
    self: Any, X: Any = None, sample_weight: Any = None, *, error_covariances: Any = None
) -> MixtureSummary:
    """A short table of the components, with the criteria and anything that has collapsed.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), default=None
        The rows to count and score. Without them, the figures are those of the fit's last E
        step; the criteria only if it converged, and the model has not been changed.
    sample_weight : array-like of shape (n_samples,), default=None
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    summary : MixtureSummary
    """
    check_is_fitted(self)
    if X is None and not (sample_weight is None and error_covariances is None):
        raise ValueError("sample_weight and error_covariances need X.")
    mixture = attributes.read(self)
    if X is None:
        rows, criteria, posteriors = *_as_fitted(self), None
    else:
        rows, criteria, posteriors = _on_rows(self, X, sample_weight, error_covariances)
    size, d = mixture.means.shape
    counts = [counted_noun(size, f"{self.covariance_type} component"), counted_noun(d, "column")]
    counts += [] if rows is None else [counted_noun(math.fsum(rows), "row")]
    notes = _remarks(self) + ["summary(X) adds the likelihood."] * (not criteria)
    collapsed = np.array(getattr(self, "collapsed_", np.zeros(size)), bool)
    title = f"{type(self).__name__}: {', '.join(counts)}"
    shown = components_of(mixture), column_names(self), rows, collapsed
    return MixtureSummary(criteria, title, *shown, notes, posteriors)


def _univariate(self: Any, who: str) -> Mixture:
    check_is_fitted(self)
    hooks.refuse(self, {who: True}, hooks.SCORING)
    if hasattr(self, "dof_"):
        raise ValueError(f"StudentMixture does not support {who}.")
    if (d := (mixture := attributes.read(self)).means.shape[1]) != 1:
        raise ValueError(
            f"{who} needs a model of one column, not {d}. Take marginal(column) first."
        )
    return mixture


def cdf(self: Any, x: Any) -> Any:
    """For a model of one column: the probability of a value up to x.

    Parameters
    ----------
    x : float or array-like

    Returns
    -------
    probability : float or ndarray
        Shaped as x, except that (n, 1) gives (n,). NaN for a missing value.
    """
    return univariate.cdf(_univariate(self, "cdf"), _values(x))[()]


def ppf(self: Any, q: Any) -> Any:
    """For a model of one column: the quantiles, which invert `cdf`.

    Parameters
    ----------
    q : float or array-like
        From 0 to 1.

    Returns
    -------
    x : float or ndarray
        Shaped as q, except that (n, 1) gives (n,).
    """
    mixture, q = _univariate(self, "ppf"), _values(q)
    if (is_outside := (q < 0) | (q > 1)).any():
        raise ValueError(f"q must be a probability from 0 to 1, not {q[is_outside][0]:g}.")
    return univariate.ppf(mixture, q)[()]


def thresholds(self: Any) -> np.ndarray:
    """For a model of one column: the points where `predict` changes.

    The widest component wins in both tails, so some of them can lie far outside the data.

    Returns
    -------
    thresholds : ndarray of shape (n_thresholds,)
        In rising order.
    """
    return predictions.thresholds(self._scored(_univariate(self, "thresholds")))


def merge(
    self: Any, X: Any, n_clusters: int, *, sample_weight: Any = None, error_covariances: Any = None
) -> np.ndarray:
    """Group the components into clusters that need not be Gaussian.

    Each step merges the two clusters that remove the most entropy from the responsibilities.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Above 4 million / n_components rows, a sample of that many decides.
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), default=None
    error_covariances : array-like, default=None
        As for `fit`.

    Returns
    -------
    clusters : ndarray of shape (n_components,)
        ``clusters[model.predict(X)]`` labels rows. So with noise, it has a last entry of -1.
    """
    check_is_fitted(self)
    hooks.refuse(self, {"merge": True}, hooks.SCORING)
    check_scalar(n_clusters, "n_clusters", Integral, min_val=1, max_val=len(self.means_))
    data = counted(as_source(self, X, sample_weight, {ERRORS: error_covariances}))
    query = scoring.query_for(self, data, predictions.JOINTS)
    with threads.limit(self.n_jobs):
        found = entropy.clusters(data, query, int(n_clusters))
    return np.append(found, -1) if query.mixture.noise else found
