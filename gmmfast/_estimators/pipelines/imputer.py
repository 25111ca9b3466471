"""Imputation as a step of a pipeline."""

from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..base import transaction
from ..inputs.arguments import as_source
from ..storage.file_format import Saved
from .choosing import MixtureUser


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, MixtureUser):
    """Fills each missing value with its mean given the row's other values, under a mixture.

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
            self.mixture_ = self._chosen(data, data.survey.rows)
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
        return self.mixture_._imputed(None if data.names is None else X, data, False)
