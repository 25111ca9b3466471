"""Anomaly detection by density."""

import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from ..._data import Source, counted, sampling
from ..._em import TYPES, predictions
from ..._kernels import threads
from ..._model import Mixture
from ..._search import validation
from .. import scoring
from ..base import transaction
from ..inputs.arguments import as_source
from ..inputs.lazy_inputs import refuse_dask
from ..storage.file_format import Saved
from .common import MixtureUser

_IN_TAIL = 10  # the threshold wants a tenth as many rows below it as a mean wants losses


def _losses(mixture: Mixture, X: np.ndarray) -> np.ndarray:
    return -predictions.of_rows(X, mixture, predictions.DENSITIES)


def _quantile(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Between two scores, with as nearly this share below it as can be, and no more."""
    order = np.argsort(scores)
    below = np.searchsorted(np.cumsum(weights[order]), share * weights.sum() * (1 + 1e-9), "right")
    return float(scores[order[max(below - 1, 0) : below + 1]].mean())


class MixtureOutlierDetector(OutlierMixin, MixtureUser):
    """Flags rows of low density, at a threshold that holds for new rows.

    A model scores its own rows too well, so the threshold is set on rows that were left out.

    Parameters
    ----------
    n_components : int, iterable of int or "auto", default="auto"
        Of several, the likelihood of rows left out chooses. "auto" is 1 to 9.
    contamination : float, default=0.05
        The share to flag, of new rows like those of the fit. Above 0, and at most 0.5.
    covariance_type : str or iterable of str, default="full"
        Of several, that likelihood chooses. "all" is the 14 models.
    random_state : int, RandomState or None, default=None
    n_jobs : int, default=None

    Attributes
    ----------
    mixture_ : GaussianMixture
    offset_ : float
        The log density below which a row is flagged.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MixtureUser._parameter_constraints,
        "contamination": [Interval(Real, 0, 0.5, closed="right")],
    }

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        contamination: float = 0.05,
        covariance_type: Any = "full",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_components, covariance_type=covariance_type, random_state=random_state, n_jobs=n_jobs
        )
        self.contamination = contamination

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False  # densities of different columns have no one threshold
        return tags

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        if self.mixture_.n_features_in_ != self.n_features_in_ or not math.isfinite(self.offset_):
            raise ValueError("mixture_ does not match n_features_in_, or offset_ is no number")

    def _scores(self, data: Source) -> np.ndarray:
        query = scoring.query_for(self.mixture_, data, predictions.DENSITIES)
        with threads.limit(self.n_jobs):
            return predictions.per_row(data, query._replace(refuses_gaps=type(self).__name__))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture, and set the threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With no missing values.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        with transaction(self):
            data = self._rows(X, sample_weight, reset=True)
            if data.survey.has_gaps:
                predictions.refuse_gaps(type(self).__name__, data.X, data.names)
            share = self.contamination
            trials = self._trials(data, _losses, _IN_TAIL * share)
            name, size = self._chosen(data, trials)
            self.mixture_ = self._fitted(data, name, size)
            own = validation.distinct(sampling.everything(counted(data)))
            self.offset_ = _quantile(self._scores(own), own.whole.counts(), share)
            if trials.validation.folds:
                scores, weights = -trials.losses(TYPES[name], size), trials.validation.weights
                alarms = np.average(scores < self.offset_, weights=weights)
                # The rows' own threshold stands, unless those left out show it to be too high.
                if alarms > share + math.sqrt(share * (1 - share) / len(scores)):
                    self.offset_ = _quantile(scores, weights, share)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The log density of each row. Lower is more unusual.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        refuse_dask(type(self).__name__, X)
        return self._scores(as_source(self, X))

    def decision_function(self, X: Any) -> np.ndarray:
        """`score_samples` less `offset_`: negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Whether each row is usual.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1, or -1 for an outlier.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)
