"""`impute`, `marginal` and `condition`: what a mixture says of some columns, given the others."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._data import ERRORS, Rows, Source, Summary, sampling
from .._data.sources import row_weight
from .._em import Problem, Query, imputation, predictions
from .._kernels import threads
from .._model import Mixture, draws, logarithms, queries
from .._search import fit, resampling
from .._search.fit_settings import Settings, Start
from .._search.memory import check_room
from . import hooks, scoring
from .inputs import parameters
from .inputs.arguments import as_source, column_labels, column_positions
from .inputs.frames import shaped_like, values_for
from .inputs.lazy_inputs import by_partition, is_lazy_frame, refuse_dask
from .storage import attributes

_MOST_REFITS = 100  # further draws use them again
_SAME_ROWS = 2e-3  # nats a row, between their likelihood and the fit's: twice scikit-learn's `tol`
# A fit on this many times the rows to be filled adds under 1% to the variance of their mean.
_NEGLIGIBLE, _ALWAYS_DRAWN = 100, 1000  # the second is in training rows


def _moment(impute: Callable[[Source], np.ndarray], i: int, data: Source) -> np.ndarray:
    return impute(data)[:, i]


def _part(self: Any, mixture: Mixture, columns: np.ndarray) -> Any:
    """It has no seed: with a copy of this model's, all such models would draw alike."""
    hooks.refuse(self, {"marginal and condition": True}, hooks.SCORING)
    model = self._unfitted_part(mixture).set_params(random_state=None)
    for name in vars(self).keys() & {"feature_names_in_", "column_labels_"}:
        setattr(model, name, getattr(self, name)[columns])
    attributes.hold(model, mixture)
    return model


def marginal(self: Any, columns: Any) -> Any:
    """The fitted mixture of some columns alone.

    Parameters
    ----------
    columns : int, str, or a sequence of them
        Positions or feature names, in the order that the result takes them.

    Returns
    -------
    model : GaussianMixture, or StudentMixture for one of those
    """
    check_is_fitted(self)
    positions = column_positions(self, columns)
    return _part(self, queries.marginal(attributes.read(self), positions), positions)


def impute(
    self: Any,
    X: Any,
    return_std: bool = False,
    *,
    n_draws: int | None = None,
    random_state: Any = None,
    error_covariances: Any = None,
) -> Any:
    """Fill each missing value with its mean, or with draws, given the row's observed values.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    return_std : bool, default=False
    n_draws : int, default=None
        For multiple imputation: how many copies of X to fill with draws. They carry the
        uncertainty of the fitted parameters too.
    random_state : int, RandomState or None, default=None
        For the draws. If None, the estimator's own `random_state`.
    error_covariances : array-like, default=None
        As for `fit`. Every value with an error is then replaced as well.

    Returns
    -------
    filled : ndarray or frame of shape (n_samples, n_features)
        Values observed without error are unchanged. Lazy if X is a Dask collection. With
        `n_draws`, an array of shape (n_draws, n_samples, n_features), or a list of frames.
    std : ndarray or frame of shape (n_samples, n_features)
        With `return_std`: the conditional standard deviations, zero for those values.
    """
    check_is_fitted(self)
    hooks.refuse(self, {"impute": True}, hooks.SCORING)
    data = as_source(self, X, None, {ERRORS: error_covariances})
    if n_draws is None:
        return imputed(self, X, data, bool(return_std))
    if return_std:
        raise ValueError("Give n_draws or return_std, not both.")
    with threads.limit(self.n_jobs):
        return _drawn(self, X, data, n_draws, random_state)


def gappy_query(self: Any, data: Source) -> predictions.Query:
    query = scoring.query_for(self, data, predictions.PROBABILITIES)._replace(refuses_gaps=None)
    own = attributes.read(self)
    return query if query.mixture is own else query._replace(mixture=own, packings=None)


def imputed(self: Any, X: Any, data: Source, with_std: bool) -> Any:
    """In the form of X, whose source is `data`."""
    impute = partial(imputation.moments, query=gappy_query(self, data), with_std=with_std)
    wanted = range(1 + with_std)
    with threads.limit(self.n_jobs):
        if is_lazy_frame(X):
            parts = [by_partition(X, data, partial(_moment, impute, i), X.columns) for i in wanted]
        else:
            both = impute(data)
            parts = [shaped_like(X, both[:, i]) for i in wanted]
    return tuple(parts) if with_std else parts[0]


def _is_training(self: Any, data: Source, query: Query) -> bool:
    if data.survey.evidence != self.n_samples_seen_:
        return False
    known = self._remembered().log_likelihood
    total = predictions.total(data, query._replace(answer=predictions.LIKELIHOOD))
    return known is None or abs(total - known) < _SAME_ROWS * data.n


def _plausible(
    self: Any, data: Source, query: Query, count: int, random: np.random.RandomState
) -> list[Mixture]:
    """Mixtures that the training rows might as well have given: fits to resamples, if these are
    those rows, and otherwise to as many rows from the model. One that no fit made is known."""
    mixture = query.mixture
    if not (getattr(self, "n_iter_", 0) and hasattr(self, "n_samples_seen_")):
        return [mixture]
    n = round(self.n_samples_seen_ / row_weight(self._memory.typical))
    if is_training := _is_training(self, data, query):
        rows = sampling.everything(data)
    elif n > max(_NEGLIGIBLE * data.n, _ALWAYS_DRAWN):
        return [mixture]
    else:
        rows = Rows(draws.sample(mixture, n, random)[0])
    problem = Problem.of(summary := Summary(rows), self._objective_for(summary))
    sets = (
        resampling.resample(rows, random)
        if is_training
        else Rows(draws.sample(mixture, n, random)[0])
        for _ in range(count)
    )
    settings = Settings(mixture.size, Start.at(self._read()))
    fits = (fit.fit(problem.on(each), settings, random).mixture for each in sets)
    return [each._replace(log_weights=logarithms(each.weights)) for each in fits]


def _drawn(self: Any, X: Any, data: Source, n_draws: int, random_state: Any) -> Any:
    check_scalar(n_draws, "n_draws", Integral, min_val=1)
    refuse_dask("n_draws", X)
    check_room(8 * int(n_draws) * data.n * data.d, f"n_draws={n_draws}")
    random = scoring.random_for(self, random_state)
    query, copies = (
        gappy_query(self, data),
        np.empty((n_draws, data.n, data.d), "f" if data.is_single else "d"),
    )
    mixtures = _plausible(self, data, query, min(n_draws, _MOST_REFITS), random)
    for i, mixture in enumerate(mixtures):
        own = copies[i :: len(mixtures)]
        drawn = imputation.draws(data, Query(mixture, query.answer, data.names), len(own), random)
        own[...] = drawn.swapaxes(0, 1)
    frames = [shaped_like(X, copy) for copy in copies]
    return copies if isinstance(frames[0], np.ndarray) else frames


def condition(self: Any, columns: Any, values: Any) -> Any:
    """The fitted mixture of the other columns, given the values of some.

    Parameters
    ----------
    columns : int, str, or a sequence of them
        Positions or feature names.
    values : float or array-like of shape (len(columns),)
        A pandas series, a dict or a frame of one row is read by its labels.

    Returns
    -------
    model : GaussianMixture
        Over the remaining columns, in their order.
    """
    check_is_fitted(self)
    mixture, positions = attributes.read(self), column_positions(self, columns)
    rest = np.setdiff1d(np.arange(mixture.means.shape[1]), positions)
    if not len(rest):
        raise ValueError("Conditioning on every column leaves nothing to model.")
    keys = np.array(column_labels(self) or range(mixture.means.shape[1]))[positions]
    values = parameters.array(
        values_for(keys.tolist(), values, bool(column_labels(self))), positions.shape, "values"
    )
    given = queries.marginal(mixture, positions)
    (weights,) = predictions.of_rows(values[None], given, predictions.PROBABILITIES)
    return _part(self, queries.conditional(mixture, positions, values, weights), rest)


def unfitted_part(self: Any, mixture: Mixture) -> Any:
    """Return a model for some of the columns, with the constraints that a submatrix inherits."""
    kind = self.covariance_type
    inherited = kind in ("EII", "VII", "EEI", "VEI", "VVI", "EEE", "VEE", "VVV")
    starts = dict.fromkeys(["weights_init", "means_init", "precisions_init"])
    kind = kind if inherited else mixture.layout.name
    return clone(self).set_params(covariance_type=kind, **starts)
