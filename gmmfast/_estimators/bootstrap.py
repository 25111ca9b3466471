"""`bootstrap`: standard errors and intervals for a fitted mixture's parameters."""

import warnings
from numbers import Integral
from typing import Any, cast

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._data import ERRORS, LABELS, Rows, Summary, counted
from .._em import Problem
from .._kernels import threads
from .._search import fit, memory, resampling
from . import hooks, scoring
from .inputs.arguments import as_source, column_names
from .inputs.lazy_inputs import refuse_dask
from .reports.intervals import Bootstrap


def bootstrap(
    self: Any,
    X: Any,
    n_resamples: int = 999,
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    labels: Any = None,
    error_covariances: Any = None,
) -> Bootstrap:
    """Refit on resamples of the rows, for standard errors and intervals.

    Each fit starts from this one and runs to convergence, whatever `tol` is. Warns if more than
    one in twenty fail, or if this fit is not a maximum for these rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows that the model was fitted to.
    n_resamples : int, default=999
    random_state : int, RandomState or None, default=None
        If None, the estimator's own `random_state`.
    sample_weight, labels, error_covariances : array-like, default=None
        As they were given to `fit`. After `sorted`, labels must have the new numbers.

    Returns
    -------
    result : Bootstrap
        With `standard_errors`, `intervals()`, `draws` and `n_failed`.
    """
    check_is_fitted(self)
    self._validate_params()
    hooks.refuse(self, {"bootstrap": True})
    refuse_dask("bootstrap", X)
    m = int(check_scalar(n_resamples, "n_resamples", Integral, min_val=2))
    given = as_source(self, X, sample_weight, {LABELS: labels, ERRORS: error_covariances})
    mixture, rows = self._continued(given.d), cast(Rows, counted(given))
    fit.check_enough(rows, self.n_components)
    memory.check_room(24 * m * (mixture.covariances.size + mixture.means.size), f"n_resamples={m}")
    random = np.random.default_rng(scoring.random_for(self, random_state).randint(2**31, size=4))
    max_iter = max(self.max_iter, 1000)
    with threads.limit(self.n_jobs):
        problem = Problem.of(summary := Summary(rows), self._objective_for(summary))
        start, found = resampling.resampled(problem, rows, mixture, m, int(max_iter), random)
    if (failed := m - len(found.weights)) > m / 20:
        message = (
            f"{failed} of {m} resamples failed: they missed all of a component's rows, or the "
            "fit did not converge. The data hardly determines this model: use fewer components."
        )
        if len(found.weights) < 2:
            raise ValueError(message)
        warnings.warn(f"{message} The standard errors may be too small.", stacklevel=2)
    result = Bootstrap(start, column_names(self), found, m, rows.survey.weight)
    rounding = 1e-6 * (np.abs(start.means) + start.deviations())  # of a float32 model
    if (np.abs(start.means - mixture.means) > result.standard_errors["means"] + rounding).any():
        warnings.warn(
            "EM on these rows moves the model's means by over a standard error, and the result "
            "is of where it ends. Either the model had not converged, or X, sample_weight, "
            "labels or error_covariances are not those of its fit.",
            stacklevel=2,
        )
    return result
