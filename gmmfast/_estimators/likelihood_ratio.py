"""`likelihood_ratio_test`: whether one more component is needed."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from .._data import sampling
from .gaussian import GaussianMixture
from .inputs import as_source, refuse_dask
from .many import Mixtures, fit_many
from .selection import checked_model

_BATCH_ELEMENTS = 1 << 22  # simulated at a time


@dataclass(frozen=True, eq=False)
class LikelihoodRatio:
    """What `likelihood_ratio_test` returns.

    Attributes
    ----------
    statistic : float
        Twice the log-likelihood that the further component gains.
    pvalue : float
        The share of the statistics, simulated and observed, that are at least as large.
    n_failed : int
        Simulated sets that are left out, as one of their fits failed.
    null_distribution : ndarray of shape (n_resamples - n_failed,)
        The simulated statistics.
    null_model, alternative_model : GaussianMixture
        The two fits of X.
    """

    statistic: float
    pvalue: float
    n_failed: int
    null_distribution: np.ndarray = field(repr=False)
    null_model: GaussianMixture = field(repr=False)
    alternative_model: GaussianMixture = field(repr=False)


def _statistics(null: Mixtures, alternative: Mixtures) -> np.ndarray:
    """The larger model holds the smaller, so it can always do as well."""
    return np.maximum(2 * (alternative.log_likelihoods_ - null.log_likelihoods_), 0)


def likelihood_ratio_test(
    X: Any,
    n_components: int,
    *,
    covariance_type: str = "full",
    n_resamples: int = 999,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> LikelihoodRatio:
    """Test K components against K + 1, by parametric bootstrap.

    Data sets are drawn from the fit with K, and each gets the same two fits as X.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The simulated sets have the same gaps.
    n_components : int
        K, under the null hypothesis.
    covariance_type : str, default="full"
    n_resamples : int, default=999
        The p-value is at least 1 / (n_resamples + 1).
    random_state : int, RandomState or None, default=None
    n_jobs : int, default=None

    Returns
    -------
    result : LikelihoodRatio
        With `statistic` and `pvalue`.
    """
    settings: dict[str, Any] = {"covariance_type": covariance_type, "n_jobs": n_jobs}
    template = checked_model("likelihood_ratio_test", n_components=n_components, **settings)
    check_scalar(n_resamples, "n_resamples", Integral, min_val=1)
    refuse_dask("likelihood_ratio_test", X)
    rows, random = (
        sampling.everything(as_source(template, X, reset=True)).X,
        check_random_state(random_state),
    )

    def both(sets: np.ndarray) -> list[Mixtures]:
        return [
            fit_many(sets, n_components + more, random_state=random, **settings) for more in (0, 1)
        ]

    models, fits = [], both(rows[None])
    for more, found in enumerate(fits):
        if not found.n_components_[0]:
            raise ValueError(
                f"X cannot be fitted with {n_components + more} {covariance_type} components: its "
                f"status in fit_many is {str(found.status_[0])!r}."
            )
        models.append(found[0].set_params(random_state=None))
    simulated, step = [], max(_BATCH_ELEMENTS // rows.size, 8)
    for first in range(0, n_resamples, step):
        sets = models[0].sample(min(step, n_resamples - first) * len(rows), random)[0]
        simulated.append(
            _statistics(*both(np.where(np.isnan(rows), np.nan, sets.reshape(-1, *rows.shape))))
        )
    for model in models if hasattr(template, "feature_names_in_") else []:
        model.feature_names_in_ = template.feature_names_in_
    statistic, null = float(_statistics(*fits)[0]), np.concatenate(simulated)
    null = null[~np.isnan(null)]
    pvalue = (1 + np.count_nonzero(null >= statistic)) / (1 + len(null))
    return LikelihoodRatio(statistic, float(pvalue), int(n_resamples) - len(null), null, *models)
