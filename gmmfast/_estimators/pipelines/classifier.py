"""Mixture discriminant analysis."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y

from ..._data import Rows, check_values, counted
from ..._data.columns import describe
from ..._data.sources import row_weight
from ..._em import TYPES, EStep, predictions
from ..._kernels import threads
from ..._model import DIAG, FULL
from ..._search import fit, shrinkage
from ..base import transaction
from ..gaussian import GaussianMixture
from ..inputs import parameters
from ..storage import attributes
from ..storage.file_format import Saved
from .choosing import MixtureUser


class MixtureClassifier(ClassifierMixin, MixtureUser):
    """A mixture for each class, and Bayes' rule between them. NaN is a missing value.

    Covariances are shrunk towards the one pooled over all components, so that classes of few rows
    are sound.

    Parameters
    ----------
    n_components : int, iterable of int or "auto", default="auto"
        Of several, BIC chooses. "auto" is 1 to 9.
    covariance_type : str or iterable of str, default="full"
        Of several, BIC chooses. "all" is the 14 models.
    random_state : int, RandomState or None, default=None
    n_jobs : int, default=None

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_prior_ : ndarray of shape (n_classes,)
        Each class's share of the rows.
    mixtures_ : list of n_classes GaussianMixture
        Over `columns_`. A class has no more components than rows.
    columns_ : ndarray
        The positions of the columns that vary. The others are not used.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.
    """

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        parameters.weights(self.class_prior_, len(self.classes_))
        used = np.arange(self.n_features_in_)[self.columns_]
        if [m.n_features_in_ for m in self.mixtures_] != [len(used)] * len(self.classes_):
            raise ValueError("mixtures_ does not match classes_ and columns_")

    def _of_class(self, rows: Rows, name: Any) -> GaussianMixture:
        fit.check_observed(rows, f" of class {name!r}")
        if rows.n > 1:
            return self._chosen(rows, rows.n)
        return self._chosen(Rows(rows.X.repeat(2, 0), names=rows.names), 1)  # a fit needs two rows

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each class's mixture.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        with transaction(self):
            data = self._rows(X, sample_weight, reset=True)
            y = check_X_y(data.X, y, ensure_all_finite=False, estimator=self)[1]
            check_classification_targets(y)
            fit.check_observed(data)
            weights = data.whole.counts() / row_weight(data.survey.typical)
            X = data.X[weights > 0]
            y = y[weights > 0]
            weights = weights[weights > 0]
            ranges = np.nanmax(X, 0) - np.nanmin(X, 0)
            if not len(columns := np.flatnonzero(ranges)):
                raise ValueError(
                    "Every column of X is constant, so nothing tells the classes apart."
                )
            self.classes_, labels = np.unique(y, return_inverse=True)
            self.class_prior_ = np.bincount(labels, weights) / weights.sum()
            self.columns_ = columns
            names = None if data.names is None else np.asarray(data.names)[columns].tolist()
            classes = [
                Rows(
                    X[np.ix_(labels == c, columns)],
                    weights[labels == c] if data.is_weighted else None,
                    names=names,
                )
                for c in range(len(self.classes_))
            ]
            self.mixtures_ = list(map(self._of_class, classes, self.classes_.tolist()))
            self._shrink(classes, ranges[columns], describe(counted(data)).steps[columns])
        return self

    def _shrink(self, classes: list[Rows], ranges: np.ndarray, steps: np.ndarray) -> None:
        fitted = list(map(attributes.read, self.mixtures_))
        layout = FULL if any(mixture.layout.is_square for mixture in fitted) else DIAG
        stats = [
            EStep.on(rows).accumulate(m, layout) for rows, m in zip(classes, fitted, strict=True)
        ]
        pooled = shrinkage.pooled(stats, ranges)
        for model, own in zip(self.mixtures_, stats, strict=True):
            attributes.hold(
                model, shrinkage.shrunk(own, TYPES[model.covariance_type], pooled, steps)
            )

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        check_is_fitted(self)
        data = self._rows(X)
        check_values(data.X, data.names)
        rows = data.X if len(self.columns_) == data.d else data.X[:, self.columns_]
        with threads.limit(self.n_jobs):
            logs = [
                predictions.of_rows(rows, attributes.read(m), predictions.DENSITIES)
                for m in self.mixtures_
            ]
        return log_softmax(np.transpose(logs) + np.log(self.class_prior_), axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's posterior probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]
