"""Imputation as a step of a pipeline."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted

from ..._model import Mixture
from .. import conditioning
from ..base import transaction
from ..inputs.arguments import as_source
from ..storage.file_format import Saved
from .common import MixtureUser, deviations, squared_errors

_TURNS = 4  # in which a row's values are hidden


def _errors(sds: np.ndarray, mixture: Mixture, X: np.ndarray) -> np.ndarray:
    """Each value is hidden once, with a few others of its row."""
    turns = np.random.default_rng(0).random(X.shape).argsort(1) % _TURNS
    each = (squared_errors(mixture, X, turns == i, sds) for i in range(min(_TURNS, X.shape[1])))
    return np.sum(list(each), 0)


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, MixtureUser):
    """Fills each missing value with its mean given the row's other values, under a mixture.

    Parameters
    ----------
    n_components : int, iterable of int or "auto", default="auto"
        Of several, the squared error on rows left out chooses. "auto" is 1 to 9.
    covariance_type : str or iterable of str, default="full"
        Of several, that error chooses. "all" is the 14 models.
    random_state : int, RandomState or None, default=None
    n_jobs : int, default=None

    Attributes
    ----------
    mixture_ : GaussianMixture
        Its `impute` also gives deviations, and draws for multiple imputation.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _saved(self) -> Saved:
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        return super()._saved()._replace(state={"output": output})

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self.set_output(transform=saved.state["output"])
        if self.mixture_.n_features_in_ != self.n_features_in_:
            raise ValueError("mixture_ does not match n_features_in_")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to the observed values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `GaussianMixture.fit` takes.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        with transaction(self):
            data = as_source(self, X, sample_weight, reset=True, min_rows=2)
            trials = self._trials(data, partial(_errors, deviations(data)), data.d)
            self.mixture_ = self._fitted(data, *self._chosen(data, trials, True))
        return self

    def transform(self, X: Any) -> Any:
        """X with its gaps filled.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        filled : ndarray or frame of shape (n_samples, n_features)
            A frame, if X is one and the fit had feature names.
        """
        check_is_fitted(self)
        data = as_source(self, X)
        is_wrapped = _get_output_config("transform", self)["dense"] != "default"  # by scikit-learn
        return conditioning.imputed(
            self.mixture_, None if is_wrapped or data.names is None else X, data, False
        )
