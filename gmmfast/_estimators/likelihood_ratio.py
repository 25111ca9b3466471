"""`likelihood_ratio_test`: whether one more component is needed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from .._data import sampling
from .gaussian import GaussianMixture
from .inputs.arguments import as_source
from .inputs.lazy_inputs import refuse_dask
from .many import Mixtures, fit_many
from .selection import checked_model
from .storage import attributes
from .storage.storable import Pickled

_BATCH_ELEMENTS = 1 << 22  # simulated at a time
_RESTARTS = 8
_COLLINEAR = 1e-6  # of the largest singular value
_OFF_GRID = 0.05  # of a step, by the rounding of floats


@dataclass(frozen=True, eq=False)
class LikelihoodRatio(Pickled):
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


def _fits(
    sets: np.ndarray, size: int, settings: dict[str, Any]
) -> tuple[np.ndarray, list[Mixtures]]:
    """Each set's statistic, and the fits with both sizes that gave the first set's.

    The larger model holds the smaller. So where it is less likely, its search has failed.
    """
    null, alternative = (fit_many(sets, size + more, **settings) for more in (0, 1))
    gains = alternative.log_likelihoods_ - null.log_likelihoods_
    for _ in range(_RESTARTS):
        if len(failed := np.flatnonzero(gains < -1e-3)):
            again = fit_many(sets[failed], size + 1, **settings)
            found = again.log_likelihoods_ - null.log_likelihoods_[failed]
            alternative = again if failed[0] == 0 and found[0] > gains[0] else alternative
            gains[failed] = np.fmax(gains[failed], found)
    return 2 * gains, [null, alternative]


def _recorded(values: np.ndarray, column: np.ndarray, null: tuple[np.ndarray, ...]) -> np.ndarray:
    """As the column was. `null` has the mean and the variance of each value's component."""
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if counts.max() < 2 or len(distinct) < 2:
        return values
    step, (means, variances) = np.diff(distinct).min(), null
    places = (distinct - distinct[0]) / step
    if np.abs(places - np.rint(places)).max() < _OFF_GRID:
        # The fit's variance includes what rounding adds (Sheppard, 1898).
        values = means + (values - means) * np.sqrt(np.maximum(1 - step**2 / 12 / variances, 0))
        return distinct[0] + step * np.rint((values - distinct[0]) / step)
    # On an uneven grid, or at a detector's limit, a repeated value takes those nearest to it.
    nearest = np.searchsorted((distinct[1:] + distinct[:-1]) / 2, values)
    return np.where(counts[nearest] > 1, distinct[nearest], values)


def _like(rows: np.ndarray, null: GaussianMixture) -> Callable[..., np.ndarray]:
    """Gives simulated sets the rows' gaps, repeated values, and constant and collinear columns.
    The regulariser's spread there would be noise for the further component to fit."""
    whole, mixture = null.impute(rows), attributes.read(null)
    centre, scales = whole[0], np.nanmax(rows, 0) - np.nanmin(rows, 0)
    units = np.where(scales > 0, scales, np.inf)
    _, sizes, axes = np.linalg.svd(np.linalg.qr((whole - centre) / units, "r"), False)
    axes = axes[sizes > _COLLINEAR * sizes[0]]
    is_collinear = len(axes) < min(len(rows) - 1, int(np.count_nonzero(scales)))
    variances = mixture.deviations() ** 2

    def shaped(drawn: np.ndarray, labels: np.ndarray) -> np.ndarray:
        for j, column in enumerate(rows.T):
            own = mixture.means[labels, j], variances[labels, j]
            drawn[:, j] = _recorded(drawn[:, j], column, own)
        if is_collinear:
            scores = np.einsum("nj,kj->nk", (drawn - centre) / units, axes)
            drawn = centre + np.einsum("nk,kj->nj", scores, axes) * scales
        sets = drawn.reshape(-1, *rows.shape)
        return np.where(np.isnan(rows), np.nan, np.where(scales > 0, sets, rows))

    return shaped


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
        The simulated sets have the same gaps, rounding, and constant or collinear columns.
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
    rows = sampling.everything(as_source(template, X, reset=True)).X
    random = check_random_state(random_state)

    settings["random_state"] = random
    (observed,), fits = _fits(rows[None], n_components, settings)
    for more, found in enumerate(fits):
        if not found.n_components_[0]:
            raise ValueError(
                f"X cannot be fitted with {n_components + more} {covariance_type} components: its "
                f"status in fit_many is {str(found.status_[0])!r}."
            )
    if observed < -0.1:
        warnings.warn(
            f"No fit with {n_components + 1} components was found that is as likely as the one "
            f"with {n_components}. The statistic is set to zero, and may be too low.",
            stacklevel=2,
        )
    models = [found[0].set_params(random_state=None) for found in fits]
    simulated = []
    shaped = _like(rows, models[0])
    step = max(_BATCH_ELEMENTS // rows.size, 8)
    for first in range(0, n_resamples, step):
        sets = shaped(*models[0].sample(min(step, n_resamples - first) * len(rows), random))
        simulated.append(_fits(sets, n_components, settings)[0])
    for model in models if hasattr(template, "feature_names_in_") else []:
        model.feature_names_in_ = template.feature_names_in_
    statistic, null = max(float(observed), 0.0), np.concatenate(simulated).clip(0)
    null = null[~np.isnan(null)]
    pvalue = (1 + np.count_nonzero(null >= statistic)) / (1 + len(null))
    return LikelihoodRatio(statistic, float(pvalue), int(n_resamples) - len(null), null, *models)
