"""Gaussian mixture regression."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_X_y

from ..._data import Rows
from ..._em import imputation
from ..._kernels import threads
from ..._model import Mixture
from .. import conditioning
from ..base import transaction
from ..inputs import frames
from ..inputs.arguments import as_floats
from ..inputs.lazy_inputs import unwrapped
from ..storage.file_format import Saved
from .common import MixtureUser, deviations, squared_errors


def _errors(n_inputs: int, sds: np.ndarray, mixture: Mixture, X: np.ndarray) -> np.ndarray:
    return squared_errors(mixture, X, np.arange(X.shape[1]) >= n_inputs, sds)


class MixtureRegressor(MultiOutputMixin, RegressorMixin, MixtureUser):
    """The mean of y given X, under one mixture of both: a smooth blend of linear models.

    NaN in X is a missing value.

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
        Of the columns of X, and then those of y.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.
    """

    def _saved(self) -> Saved:
        return super()._saved()._replace(state={"target_shape": self._target_shape})

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._target_shape = saved.state["target_shape"]
        if self.mixture_.n_features_in_ != self.n_features_in_ + np.prod(self._target_shape):
            raise ValueError("mixture_ does not match n_features_in_ and the targets")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the joint mixture.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        with transaction(self):
            data = self._rows(X, sample_weight, reset=True)
            options = {"multi_output": True, "y_numeric": True, "ensure_all_finite": False}
            y = as_floats(
                check_X_y(data.X, frames.as_array(unwrapped(y)), estimator=self, **options)[1]
            )
            self._target_shape = y.shape[1:]
            names = None
            if data.names is not None:
                names = [
                    *data.names,
                    *(["y"] if y.ndim == 1 else (f"y{j}" for j in range(y.shape[1]))),
                ]
                while len(set(names)) < len(names):
                    names[data.d :] = [f"{name}_" for name in names[data.d :]]
            joint = Rows(np.column_stack([data.X, y]), data.weights, names=names)
            trials = self._trials(joint, partial(_errors, data.d, deviations(joint)))
            self.mixture_ = self._fitted(joint, *self._chosen(joint, trials, True))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The conditional mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        return_std : bool, default=False

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
        std : ndarray of the same shape
            With `return_std`: the deviation of a new y about that mean. It leaves out the
            uncertainty of the fit.
        """
        check_is_fitted(self)
        data, shape = self._rows(X), self._target_shape
        joint = Rows(np.column_stack([data.X, np.full((data.n, *shape), np.nan)]), names=data.names)
        with threads.limit(self.n_jobs):
            query = conditioning.gappy_query(self.mixture_, joint)
            found = imputation.moments(joint, query, bool(return_std))[:, :, data.d :]
        mean, *std = found.swapaxes(0, 1).reshape(-1, data.n, *shape).copy()
        return (mean, *std) if return_std else mean
