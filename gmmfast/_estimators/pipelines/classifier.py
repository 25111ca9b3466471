"""Mixture discriminant analysis."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y

from ..._data import Rows, Summary, check_values
from ..._data.sources import row_weight
from ..._em import TYPES, predictions
from ..._kernels import threads
from ..._model import logarithms
from ..._search import discriminant, fit
from ..._search.memory import check_memory
from ..base import generator, transaction
from ..inputs import parameters
from ..inputs.lazy_inputs import unwrapped
from ..storage import attributes
from ..storage.file_format import Saved
from .common import MixtureUser


class MixtureClassifier(ClassifierMixin, MixtureUser):
    """A mixture for each class, and Bayes' rule between them. NaN is a missing value.

    The size of the mixtures, how far they share one covariance, and how sure the probabilities are
    follow from the log loss of rows left out. It is linear discriminant analysis unless something
    clearly beats that.

    Parameters
    ----------
    n_components : int, iterable of int or "auto", default="auto"
        For each class. Of several, the log loss chooses. "auto" is 1 to 9.
    covariance_type : str or iterable of str, default="full"
        Of several, the log loss chooses. "all" is the 14 models.
    random_state : int, RandomState or None, default=None
    n_jobs : int, default=None

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_prior_ : ndarray of shape (n_classes,)
        Each class's share of the rows.
    mixtures_ : list of n_classes GaussianMixture
        Over `columns_`. A class has no more components than rows. One of no weight has the mixture
        of the heaviest, and probability zero.
    temperature_ : float
        At least 1. It divides the log densities in Bayes' rule.
    doubt_ : float
        The part of each probability that is the class's share: about half a row in all the rows.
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
            y = check_X_y(data.X, unwrapped(y), ensure_all_finite=False, estimator=self)[1]
            check_classification_targets(y)
            fit.check_observed(data)
            weights = data.whole.counts() / row_weight(data.survey.typical)
            self.classes_, labels = np.unique(y, return_inverse=True)
            self.class_prior_ = np.bincount(labels, weights) / weights.sum()
            present = data.X[weights > 0]
            self.columns_ = columns = np.flatnonzero(np.nanmax(present, 0) > np.nanmin(present, 0))
            if not len(columns):
                raise ValueError(
                    "Every column of X is constant, so nothing tells the classes apart."
                )
            names = None if data.names is None else np.asarray(data.names)[columns].tolist()

            def rows(is_taken: np.ndarray) -> Rows:
                X = data.X[np.ix_(is_taken & (weights > 0), columns)]
                own = weights[is_taken & (weights > 0)] if data.is_weighted else None
                return Rows(X, own, names=names)

            classes = {c: rows(labels == c) for c in np.flatnonzero(self.class_prior_).tolist()}
            self._fit_classes(classes, Summary(rows(labels >= 0)))
        return self

    def _fit_classes(self, classes: dict[int, Rows], whole: Summary) -> None:
        for c, rows in classes.items():
            fit.check_observed(rows, f" of class {self.classes_.tolist()[c]!r}")
        each, random = list(classes.values()), generator(self.random_state)
        names, sizes = self._candidates(max(rows.n for rows in each))
        check_memory(TYPES[names[0]].layout.own, len(each) * sizes[0], whole.source.d)
        design = discriminant.choose(each, whole, [TYPES[name] for name in names], sizes, random)
        mixtures = discriminant.Components(each, whole, design, random).mixtures(design)
        name = next(name for name in names if TYPES[name] == design.covariance)
        by_class = dict(zip(classes, mixtures, strict=True))
        heaviest = by_class[int(self.class_prior_.argmax())]
        self.mixtures_ = [self._unfitted(whole.source, name, 1) for _ in self.classes_]
        for c, model in enumerate(self.mixtures_):
            attributes.hold(model, by_class.get(c, heaviest))
        self.temperature_ = design.temperature
        self.doubt_ = discriminant.doubt_for(whole.source.size)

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
        priors = logarithms(self.class_prior_)
        trust, doubt = logarithms(np.array([1 - self.doubt_, self.doubt_]))
        posteriors = log_softmax(np.transpose(logs) / self.temperature_ + priors, axis=1)
        return np.logaddexp(trust + posteriors, doubt + priors)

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
