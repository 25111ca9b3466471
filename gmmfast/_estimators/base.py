"""What every mixture estimator has. Fitting checks the input, calls the fit and writes attributes.

The other methods are functions in modules of their own, which the class bodies list.
"""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture._base import BaseMixture
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from .._data import ERRORS, INIT_LABELS, LABELS, Source, Summary, counted
from .._data.sources import row_weight
from .._em import TYPES, Fit, Objective, Problem, Seen, predictions, regulariser
from .._em.options import n_parameters
from .._kernels import Floor, threads
from .._model import Mixture
from .._search import fit, memory
from .._search.fit_settings import Settings, Start
from .._search.stream import Learner
from . import conditioning, hooks, reading, scoring
from .inputs import parameters
from .inputs.arguments import as_source
from .inputs.lazy_inputs import is_outside_memory, unwrapped
from .inputs.settings import OptionMaker, Prior, fixed_values, in_use
from .reports.progress import listening
from .storage import attributes
from .storage.model_state import Memory
from .stored import StoredMixture

_AUTO = StrOptions({"auto"})
CONSTRAINTS = {
    **{name: [*BaseMixture._parameter_constraints[name], _AUTO] for name in ("tol", "reg_covar")},
    "init_params": [StrOptions({"auto", "kmeans", "k-means++", "random", "random_from_data"})],
    "n_jobs": [
        Interval(Integral, 1, None, closed="left"),
        Interval(Integral, None, -1, closed="right"),
        None,
    ],
    "progress": ["boolean"],
    "half_life": [Interval(Real, 0, None, closed="neither"), None],
}


def number_or_none(setting: float | str) -> float | None:
    """The engine's form of a setting that can be "auto"."""
    return None if isinstance(setting, str) else setting


_THREAD = threading.local()


def generator(random_state: Any) -> np.random.RandomState:
    """For the length of one call. A new RandomState takes ten times as long as seeding one."""
    if type(random_state) is not int:
        return check_random_state(random_state)
    if not hasattr(_THREAD, "random"):
        _THREAD.random = np.random.RandomState()
    _THREAD.random.seed(random_state)
    return _THREAD.random


@contextmanager
def transaction(model: Any) -> Iterator[None]:
    """Check the settings and apply `n_jobs`; on any failure, leave the model as it was."""
    model._validate_params()
    before = dict(vars(model))
    try:
        with threads.limit(model.n_jobs):
            yield
    except BaseException:
        vars(model).clear()
        vars(model).update(before)
        raise


class MixtureEstimator(StoredMixture):
    """Replaces the public methods of scikit-learn's mixtures, and none of the private hooks."""

    _bound_name: ClassVar[str] = "log-likelihood"
    _refuses_gaps: ClassVar[str | None] = None  # the class's name, if it does
    # For subclasses whose __init__ was written for scikit-learn's class.
    n_jobs: int | None = None
    progress: bool = False
    half_life: float | None = None
    noise: float | str | None = None
    prior: Prior | str | None = None
    fixed: Mapping[str, Any] | None = None

    predict = scoring.predict
    predict_proba = scoring.predict_proba
    score_samples = scoring.score_samples
    score = scoring.score
    mahalanobis = scoring.mahalanobis
    sample = scoring.sample
    summary = reading.summary
    cdf = reading.cdf
    ppf = reading.ppf
    thresholds = reading.thresholds
    merge = reading.merge
    marginal = conditioning.marginal

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        tags.input_tags.allow_nan = not self._refuses_gaps
        return tags

    def _start(self, d: int, has_labels: bool) -> Start:
        shape, layout = (self.n_components, d), TYPES[self.covariance_type].layout
        weights, means, precisions = given = (
            self.weights_init,
            self.means_init,
            self.precisions_init,
        )
        if has_labels and all(value is not None for value in given):
            raise ValueError("init_labels has no effect when all three *_init arrays are given.")
        if precisions is not None:
            precisions = layout.squared(
                parameters.matrices(precisions, layout, shape, "precision")[1]
            )
        return Start(
            "labels" if has_labels else self.init_params,
            None if weights is None else parameters.weights(weights, shape[0]),
            None if means is None else parameters.array(means, shape, "means"),
            precisions,
        )

    def _n_parameters(self) -> int:
        model = TYPES[self.covariance_type]
        shape = np.shape(self.means_)
        has_noise = hasattr(self, "noise_weight_")
        fixed = self.fixed and fixed_values(self.fixed, model, shape, has_noise, np.ones(shape[1]))
        return n_parameters(model, shape[0], shape[1], has_noise, fixed or None)

    def _criteria(self, log_likelihood: float, weight: float) -> dict[str, float]:
        count = self._n_parameters()
        adjusted = log_likelihood - weight * self._remembered().optimism
        found = {
            name: float(predictions.criterion(name, adjusted, weight, count))
            for name in ("bic", "aic")
        }
        return {"n_parameters": count, "log_likelihood": log_likelihood, **found}

    def _in_use(self) -> np.ndarray:
        """(K,) bool: the components that have any rows."""
        return attributes.read(self).weights > 1e-50

    def _regulariser(self, summary: Summary) -> Floor:
        layout = TYPES[self.covariance_type].layout
        return regulariser.choose(number_or_none(self.reg_covar), summary, layout)

    def _objective(self, floor: Floor) -> Objective:
        return Objective(TYPES[self.covariance_type], floor)

    def _objective_for(self, summary: Summary) -> Objective:
        """With whatever it takes from the rows."""
        objective = self._objective(self._regulariser(summary))
        options = OptionMaker(self, summary).make(objective.covariance, int(self.n_components))
        return replace(objective, options=options) if options else objective

    @contextmanager
    def _settings(self, d: int, has_labels: bool) -> Iterator[Settings]:
        start, tol = self._start(d, has_labels), number_or_none(self.tol)
        with listening(self) as listener:
            yield Settings(
                int(self.n_components), start, tol, int(self.max_iter), self.n_init, listener
            )

    def _check_rows(self, data: Source) -> None:
        memory.check_memory(TYPES[self.covariance_type].layout, self.n_components, data.d, data.n)
        self._check_gaps(data)

    def _check_gaps(self, data: Source) -> None:
        if data.survey.has_gaps and self._refuses_gaps:
            predictions.refuse_gaps(self._refuses_gaps)

    def _continued(self, d: int) -> Mixture:
        mixture = self._read()
        if mixture.means.shape != (self.n_components, d):
            raise ValueError(
                f"Cannot continue from a model with means of shape {mixture.means.shape}: "
                f"n_components is {self.n_components} and X has {d} features."
            )
        return mixture

    def _store(self, found: Fit, objective: Objective, seen: Seen, dtype: Any) -> None:
        """Set every fitted attribute."""
        found = found.reviewed(objective)
        self._write(found.mixture, dtype)
        self.__dict__.update(
            converged_=bool(found.converged),
            n_iter_=len(found.bounds),
            lower_bound_=found.bound,
            lower_bounds_=found.bounds,
            collapsed_=found.collapsed,
            n_samples_seen_=seen.weight,
        )
        if objective.is_likelihood:
            shrinkage = found.mixture.shrinkage
            self.shrinkage_ = np.zeros(self.n_components) if shrinkage is None else shrinkage.copy()
        total = found.stats.log_likelihood if found.converged and objective.is_likelihood else None
        optimism = found.optimism and found.optimism / seen.weight * row_weight(seen.typical)
        self._remember(Memory(objective.regulariser, seen.typical, None, total, optimism))

    def _store_fit(self, found: Fit, objective: Objective, given: Source) -> None:
        seen = Seen(given.survey.evidence, given.survey.typical)
        self._store(found, objective, seen, np.float32 if given.is_single else np.float64)

    def _fit_source(self, given: Source, has_labels: bool) -> None:
        self._check_rows(given)
        summary = Summary(counted(given))
        fit.check_enough(summary.source, self.n_components)
        with self._settings(given.d, has_labels) as settings:
            problem = Problem.of(summary, self._objective_for(summary))
            if self.warm_start and hasattr(self, "converged_") and not has_labels:
                start = Start.at(self._continued(given.d))
                settings = settings._replace(start=start, last_bound=float(self.lower_bound_))
            found = fit.fit(problem, settings, generator(self.random_state))
        if not found.converged and self.max_iter > 0:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=4,
            )
        found = found.reviewed(problem.objective)  # which frees the scatters
        self._store_fit(found, problem.objective, given)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        init_labels: Any = None,
        labels: Any = None,
        error_covariances: Any = None,
    ) -> Self:
        """Estimate the parameters by EM. If it fails, the model stays as it was.

        Parameters
        ----------
        X : array-like, frame, or Dask, Zarr or HDF5 array, of shape (n_samples, n_features)
            The rows. NaN is a missing value.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Zero leaves a row out. Weights whose squares sum to less
            than they do, such as shares of one, count as (sum of w)^2 / sum of w^2 rows in all.
        init_labels : array-like of shape (n_samples,), default=None
            A partition to start from, in place of `init_params` and `warm_start`: component k
            starts on the rows labelled k, and any noise on those labelled -1.
        labels : array-like of shape (n_samples,), default=None
            Each row's component where it is known, and -1 elsewhere. They hold through the fit.
        error_covariances : array-like, default=None
            Known measurement errors: variances of shape (n_samples, n_features), or matrices of
            shape (n_samples, n_features, n_features). The mixture is then that of the true values.

        Returns
        -------
        self
        """
        extras = {INIT_LABELS: init_labels, LABELS: labels, ERRORS: error_covariances}
        if hooks.overridden(self, ("fit_predict",)):  # scikit-learn's fit goes through it
            given = extras | {"sample_weight": sample_weight}
            self.fit_predict(X, y, **{k: v for k, v in given.items() if v is not None})
        else:
            self._fit(X, sample_weight, extras)
        return self

    def _fit(self, X: Any, sample_weight: Any, extras: dict[str, Any]) -> None:
        with transaction(self):
            if not hooks.overridden(self, hooks.FITTING):
                data = as_source(self, X, sample_weight, extras, reset=True, min_rows=2)
                return self._fit_source(data, INIT_LABELS in data.extras)
            kind = self.covariance_type
            hooks.refuse(
                self,
                {
                    "sample_weight": sample_weight is not None,
                    **{name: values is not None for name, values in extras.items()},
                    **in_use(self),
                    "progress": self.progress,
                    f"covariance_type={kind!r}": kind != TYPES[kind].layout.name,
                    "data outside memory": is_outside_memory(unwrapped(X)),
                },
            )
            self.__dict__.pop("collapsed_", None)
            self.__dict__.pop("shrinkage_", None)
            with hooks.resolved(self):
                BaseMixture.fit_predict(self, X)

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        init_labels: Any = None,
        labels: Any = None,
        error_covariances: Any = None,
    ) -> Any:
        """`fit`, then `predict` on the same rows. A row keeps a label that it was given.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        extras = {LABELS: labels, ERRORS: error_covariances}
        self._fit(X, sample_weight, extras | {INIT_LABELS: init_labels})
        if labels is None and error_covariances is None:
            return self.predict(X)
        return scoring.per_row(self, X, predictions.LABELS, "predict", extras)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch by online EM, from nothing or from the fitted model.

        Memory is constant, and a batch can have any number of rows. `half_life` makes the model
        forget. A batch that is refused changes nothing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        hooks.refuse(self, {"partial_fit": True})
        used = in_use(self) | ({"noise": True} if hasattr(self, "noise_weight_") else {})
        if refused := [name for name in used if used[name]]:
            raise ValueError(f"partial_fit does not support {', '.join(refused)}.")
        with transaction(self):
            is_fitted = hasattr(self, "means_")
            self._fit_batch(as_source(self, X, sample_weight, reset=not is_fitted), is_fitted)
        return self

    def _fit_batch(self, batch: Source, is_fitted: bool) -> None:
        self._check_rows(batch)
        count = TYPES[self.covariance_type].n_parameters(self.n_components, batch.d)
        dtype = np.dtype(np.float32 if batch.is_single else np.float64)
        with self._settings(batch.d, False) as settings:
            learner = Learner(settings, self.half_life, count, self._objective_for, self._objective)
            if is_fitted:
                mixture = self._continued(batch.d)
                dtype = np.result_type(np.asarray(self.means_), "f")
                floor, typical, stream, *_ = self._remembered()
                if floor is None or not isinstance(self.reg_covar, str):
                    floor = self._regulariser(Summary(batch))
                weight = getattr(self, "n_samples_seen_", None)
                seen = Seen(weight, typical) if weight else None
                stream = stream or learner.resumed(attributes.read(self), seen, floor)
                stream, found = learner.advance(stream._replace(regulariser=floor), mixture, batch)
            else:
                seed = int(check_random_state(self.random_state).randint(2**31))
                stream, found = learner.first(batch, seed)
        self._store(found, self._objective(stream.regulariser), stream.seen, dtype)
        self._remember(self._memory._replace(stream=stream, log_likelihood=None))
        attributes.keep(self, found.mixture)
