"""The maximum-likelihood estimator."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.mixture import _gaussian_mixture as sklearn_module
from sklearn.utils._param_validation import StrOptions

from .._data import ERRORS
from .._em import TYPES
from .._model import Mixture
from . import adapting, bootstrap, conditioning, criteria, sorting
from .base import CONSTRAINTS, MixtureEstimator
from .inputs import parameters, settings
from .storage import attributes


class GaussianMixture(MixtureEstimator, sklearn_module.GaussianMixture):
    """A Gaussian mixture fitted by EM: a drop-in for ``sklearn.mixture.GaussianMixture``.

    A value given for any setting has scikit-learn's meaning. With ``**SKLEARN_DEFAULTS`` and the
    same `random_state`, the fit is scikit-learn's.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", or one of EII, VII, EEI, VEI, EVI, VVI, EEE, VEE, EVE,
        VVE, EEV, VEV, EVV and VVV.
    tol : float or "auto", default="auto"
        A number stops plain EM at a step that gains less per row. "auto" accelerates EM, and stops
        when the gain still to come is negligible.
    reg_covar : float or "auto", default="auto"
        Added to every variance. "auto" follows the scale of each column, and shrinks the
        covariances of components that have few rows for the columns.
    max_iter : int, default=1000
    n_init : int, default=1
        Fits to make; the most likely is kept.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        "auto" tries several starts and repairs the best, or starts around `means_init`.
    weights_init : array-like of shape (n_components,), default=None
    means_init : array-like of shape (n_components, n_features), default=None
    precisions_init : array-like, default=None
        Shaped as `precisions_`.
    random_state : int, RandomState or None, default=None
    warm_start : bool, default=False
        Whether `fit` continues from the fitted model.
    verbose : int, default=0
    verbose_interval : int, default=10
    n_jobs : int, default=None
        Most threads to use. None and -1 are all usable cores. The result does not depend on it.
    progress : bool, default=False
        Whether to show progress bars: of the start, and of EM with its likelihood.
    half_life : float, default=None
        For `partial_fit`: the number of later rows after which a row counts half. None never
        forgets.
    noise : "uniform" or float, default=None
        Adds a component of constant density, for clutter and outliers. A number is that density;
        "uniform" takes one over the volume of the rows' bounding box.
    prior : "default" or Prior, default=None
        The fit is then the posterior mode. It keeps components of few rows sound.
    fixed : dict, default=None
        Values that the fit keeps, under "weights", "means" or "covariances". Each is a whole array,
        one value for all components, or ``{component: value}``. A number is a multiple of the
        identity as a covariance. The weights can also be "equal".

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (n_components,) for spherical, EII and VII; (n_components, n_features) for diag,
        EEI, VEI, EVI and VVI; (n_features, n_features) for tied and EEE; and otherwise
        (n_components, n_features, n_features).
    collapsed_ : ndarray of shape (n_components,)
        True for a component that only the regulariser holds up.
    shrinkage_ : ndarray of shape (n_components,)
        The share of each covariance that `reg_covar="auto"` has borrowed, for want of rows.
    noise_weight_ : float
        With `noise`. It and `weights_` sum to one.
    noise_bounds_ : ndarray of shape (2, n_features)
        With `noise`: the corners of a box of volume 1 / `noise_density_`, centred on the rows.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood before the last M step, with a prior's log density.
    lower_bounds_ : list of n_iter_ floats
    n_samples_seen_ : float
        The total weight of the rows learnt from.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.
    """

    _sklearn_class = sklearn_module.GaussianMixture
    # Under metadata routing, a search that fits with the errors must score with them.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {ERRORS: True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {ERRORS: True}
    _parameter_constraints = (
        _sklearn_class._parameter_constraints
        | CONSTRAINTS
        | settings.CONSTRAINTS
        | {"covariance_type": [StrOptions(set(TYPES))]}
    )

    aic = criteria.aic
    bic = criteria.bic
    icl = criteria.icl
    sorted = sorting.sorted
    impute = conditioning.impute
    condition = conditioning.condition
    statistics = adapting.statistics
    adapt = adapting.adapt
    bootstrap = bootstrap.bootstrap

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        progress: bool = False,
        half_life: float | None = None,
        noise: float | str | None = None,
        prior: settings.Prior | str | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weights_init=weights_init,
            means_init=means_init,
            precisions_init=precisions_init,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
            verbose_interval=verbose_interval,
        )
        self.n_jobs, self.progress, self.half_life = n_jobs, progress, half_life
        self.noise, self.prior, self.fixed = noise, prior, fixed

    @classmethod
    def from_parameters(
        cls, weights: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> Self:
        """A fitted model with these parameters.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            Not negative, with sum one.
        means : array-like of shape (n_components, n_features)
        covariances : array-like
            Positive definite, shaped as `covariances_`, and within the model's constraints.
        covariance_type : str, default="full"

        Returns
        -------
        model : GaussianMixture
        """
        model = cls(covariance_type=covariance_type)
        model._validate_params()
        attributes.hold(model, parameters.mixture(weights, means, covariances, covariance_type))
        return model

    @property
    def noise_density_(self) -> float:
        """Of the noise component: one over the volume of `noise_bounds_`."""
        return float(np.exp(-np.log(np.diff(self.noise_bounds_, axis=0)).sum()))

    def _unfitted_part(self, mixture: Mixture) -> Self:
        options = {"noise": "uniform" if mixture.noise else None, "prior": None, "fixed": None}
        model = conditioning.unfitted_part(self, mixture)
        vars(model).update(options)
        return model
