"""The methods that both estimators share."""

import copy
import os
from functools import cache, partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.mixture._base import BaseMixture
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from .._engine import predictions, queries
from .._engine.data.sources import Rows, Source, counted
from .._engine.fitting import Start
from .._engine.mixture import Mixture
from .._engine.updates.covariance import TYPES
from .._engine.updates.likelihood import Likelihood
from .._engine.updates.regulariser import Regulariser
from .._kernels import threads
from .._kernels.elementary import LN2
from . import attributes, fitting, hooks, persistence, streaming
from .inputs import answer_like, as_source, library_of

_AUTO = StrOptions({"auto"})
CONSTRAINTS = {
    **{name: [*BaseMixture._parameter_constraints[name], _AUTO] for name in ("tol", "reg_covar")},
    "init_params": [StrOptions({"auto", "kmeans", "k-means++", "random", "random_from_data"})],
    "n_jobs": [
        Interval(Integral, 1, None, closed="left"), Interval(Integral, None, -1, closed="right"),
        None,
    ],
    "progress": ["boolean"],
    "half_life": [Interval(Real, 0, None, closed="neither"), None],
}  # fmt: skip


class MixtureEstimator(BaseMixture):
    """Replaces the public methods of scikit-learn's mixtures, and none of the private hooks."""

    _sklearn_class: ClassVar[type]
    _refuses_gaps: ClassVar[str | None] = None
    _bound_name: ClassVar[str]
    # For subclasses whose __init__ was written for scikit-learn's class.
    n_jobs: int | None = None
    progress: bool = False
    half_life: float | None = None

    covariances_: Any = attributes.Twin()
    precisions_cholesky_: Any = attributes.Twin()

    @classmethod
    @cache  # inspecting the signature at each fit costs as much as two iterations on small data
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        tags.input_tags.allow_nan = not self._refuses_gaps
        return tags

    def _start(self, d: int, has_labels: bool) -> Start:
        return Start("labels" if has_labels else self.init_params)

    def _set_priors(self, data: Source) -> None:
        """Set what the objective takes from the data, besides the regulariser."""

    def _objective(self, regulariser: Regulariser) -> Likelihood:
        return Likelihood(TYPES[self.covariance_type], regulariser)

    def _scored(self, mixture: Mixture) -> Mixture:
        """The mixture to score with, given the one in the attributes."""
        return mixture

    def _read(self) -> Mixture:
        return self._scored(attributes.read(self))

    def _write(self, mixture: Mixture, dtype: Any) -> None:
        attributes.write(self, mixture, dtype)

    def _continued(self, d: int) -> Mixture:
        mixture = self._read()
        if mixture.means.shape != (self.n_components, d):
            raise ValueError(
                f"Cannot continue from a model with means of shape {mixture.means.shape}: "
                f"n_components is {self.n_components} and X has {d} features."
            )
        return mixture

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, init_labels: Any = None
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
            starts on the rows labelled k.

        Returns
        -------
        self
        """
        if hooks.overridden(self, ("fit_predict",)):  # scikit-learn's fit goes through it
            extras = {"sample_weight": sample_weight, "init_labels": init_labels}
            self.fit_predict(X, y, **{k: v for k, v in extras.items() if v is not None})
        else:
            self._fit(X, sample_weight, init_labels)
        return self

    def _fit(self, X: Any, sample_weight: Any, init_labels: Any) -> None:
        with fitting.transaction(self):
            if not hooks.overridden(self, hooks.FITTING):
                data = as_source(self, X, sample_weight, init_labels, reset=True, min_rows=2)
                return fitting.fit(self, data, init_labels is not None)
            kind = self.covariance_type
            hooks.refuse(self, {
                "sample_weight": sample_weight is not None,
                "init_labels": init_labels is not None,
                "progress": self.progress,
                f"covariance_type={kind!r}": kind != TYPES[kind].layout,
                "data outside memory": library_of(X) in ("dask", "zarr", "h5py"),
            })  # fmt: skip
            self.__dict__.pop("collapsed_", None)
            with hooks.resolved(self):
                BaseMixture.fit_predict(self, X)

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, init_labels: Any = None
    ) -> Any:
        """`fit`, then `predict` on the same rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        self._fit(X, sample_weight, init_labels)
        return self.predict(X)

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
        with fitting.transaction(self):
            is_fitted = hasattr(self, "means_")
            batch = as_source(self, X, sample_weight, reset=not is_fitted)
            streaming.partial_fit(self, batch, is_fitted)
        return self

    def _question(self, data: Source, kind: str) -> predictions.Question:
        *_, mixture, packings = attributes.reading(self)
        assert mixture is not None
        if mixture.means.shape[1] != data.d:
            raise ValueError(f"X has {data.d} features, but means_ has {mixture.means.shape[1]}.")
        return predictions.Question(
            self._scored(mixture),
            kind,
            data.names,
            self._refuses_gaps,
            packings=packings if isinstance(data, Rows) else None,
        )

    def _per_row(self, X: Any, kind: str, sklearn_method: str) -> Any:
        if not hasattr(self, "means_"):  # on a single row, the full check is a tenth of the call
            check_is_fitted(self)
        if hooks.overridden(self, hooks.SCORING):
            return getattr(BaseMixture, sklearn_method)(self, X)
        data = as_source(self, X)
        is_single = data.is_single and getattr(self.means_, "dtype", None) == np.float32
        with threads.limit(self.n_jobs):
            question = self._question(data, kind)
            return answer_like(
                X,
                data,
                partial(predictions.per_row, question=question, dtype="f" if is_single else "d"),
            )

    def _total(self, X: Any, sample_weight: Any, kind: str = "likelihood") -> tuple[float, float]:
        """The weighted sum of log densities, and the sum of the weights."""
        check_is_fitted(self)
        if kind == "likelihood" and hooks.overridden(self, (*hooks.SCORING, "score_samples")):
            densities = self.score_samples(X)
            mean = np.average(densities, weights=sample_weight)
            weights = None if sample_weight is None else np.asarray(sample_weight, float)
            weight = counted(Rows(densities[:, None], weights)).survey.weight
            return float(mean * weight), weight
        data = counted(as_source(self, X, sample_weight))
        weight = data.n if sample_weight is None else data.survey.weight
        with threads.limit(self.n_jobs):
            return predictions.total(data, self._question(data, kind)), weight

    def predict(self, X: Any) -> Any:
        """The most likely component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Lazy if X is a Dask collection.
        """
        return self._per_row(X, "labels", "predict")

    def predict_proba(self, X: Any) -> Any:
        """Each row's responsibilities: the posterior probability of each component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
            Lazy if X is a Dask collection.
        """
        return self._per_row(X, "probabilities", "predict_proba")

    def score_samples(self, X: Any) -> Any:
        """The log density of each row, or of its observed part.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            Lazy if X is a Dask collection.
        """
        return self._per_row(X, "densities", "score_samples")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean of `score_samples`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        log_likelihood : float
        """
        total, weight = self._total(X, sample_weight)
        return total / weight

    def mahalanobis(self, X: Any) -> Any:
        """The squared Mahalanobis distance from each row to each component.

        It is squared, as in ``sklearn.covariance``: chi-squared with `n_features` degrees of
        freedom for a component's own rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With no missing values.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_components)
        """
        check_is_fitted(self)
        data = as_source(self, X)
        question = self._question(data, "joints")
        unweighted = question.mixture._replace(log_weights=np.zeros(len(self.means_)))
        question = question._replace(
            mixture=unweighted, refuses_gaps="mahalanobis", normalised=False
        )
        with threads.limit(self.n_jobs):
            joints = answer_like(X, data, partial(predictions.per_row, question=question))
        joints *= -2 * LN2
        joints += 0.0  # no negative zero
        return joints

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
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
            The component that each row came from.
        """
        check_is_fitted(self)
        if n_samples < 1:
            raise ValueError(
                f"Invalid value for 'n_samples': {n_samples}. "
                "The sampling requires at least one sample."
            )
        random = check_random_state(self.random_state if random_state is None else random_state)
        return queries.sample(attributes.read(self), int(n_samples), random)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to an ``.npz`` file, atomically and with no pickle in it.

        Parameters
        ----------
        path : str or path-like
            Used as it is: no suffix is added. `gmmfast.load` reads the file.
        """
        check_is_fitted(self)
        hooks.refuse(self, {"save": True})
        persistence.save(self, path)

    def _consistent_state(self) -> dict[str, Any]:
        """Copies of the public fitted attributes, with any edit carried to its twin."""
        model = copy.copy(self)
        if attributes.look(self).newer:
            attributes.write(model, attributes.read(self))
        fitted = {k: v for k, v in vars(model).items() if k.endswith("_") and k[0] != "_"}
        return copy.deepcopy(fitted)

    def to_sklearn(self) -> Any:
        """A fitted copy whose type is exactly scikit-learn's, for tools that look the type up.

        "auto" settings become scikit-learn's defaults, and a covariance model becomes the simplest
        of scikit-learn's four that holds it, so that its `aic` and `bic` count more parameters.

        Returns
        -------
        model : sklearn.mixture.GaussianMixture or sklearn.mixture.BayesianGaussianMixture
        """
        check_is_fitted(self)
        hooks.refuse(self, {"to_sklearn": True}, hooks.SCORING)
        model = self._sklearn_class()
        settings = {name: copy.deepcopy(getattr(self, name)) for name in model.get_params()}
        settings |= hooks.sklearn_settings(self)
        model.set_params(**settings | {"covariance_type": TYPES[self.covariance_type].layout})
        model.__dict__.update(self._consistent_state())
        return model

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """A copy of a fitted scikit-learn model, with its settings.

        Parameters
        ----------
        model : sklearn.mixture.GaussianMixture or sklearn.mixture.BayesianGaussianMixture
            Of the same kind as this class.

        Returns
        -------
        model : an instance of this class
        """
        if not isinstance(model, cls._sklearn_class):
            expected = cls._sklearn_class.__name__
            raise TypeError(f"Expected scikit-learn's {expected}, got {type(model).__name__}.")
        check_is_fitted(model)
        hooks.refuse(model, {"from_sklearn": True}, hooks.SCORING)
        ours = cls(
            **{k: copy.deepcopy(getattr(model, k)) for k in cls._sklearn_class().get_params()}
        )
        fitted = {k: v for k, v in vars(model).items() if k.endswith("_") or k == "_watch"}
        ours.__dict__.update(copy.deepcopy(fitted))
        if "_watch" not in fitted:
            attributes.note_assignment(ours, None)
        ours.__dict__.update(ours._consistent_state())
        attributes.note_assignment(ours, None)
        ours.__dict__.setdefault("collapsed_", np.zeros(len(ours.means_), bool))
        return ours
