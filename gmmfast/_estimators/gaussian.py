"""The maximum-likelihood estimator."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.mixture import _gaussian_mixture as sklearn_module
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from .._data import ERRORS
from .._em import TYPES, predictions
from .._em.options import n_parameters
from .._model import Mixture
from .._search.fit import Start
from . import hooks
from .adapting import AdaptingMixture
from .base import CONSTRAINTS
from .bootstrap import BootstrappingMixture
from .conditioning import ConditioningMixture
from .inputs import parameters, settings
from .inputs.arguments import column_positions
from .reading import ReadingMixture
from .storage import attributes


class CollapseWarning(UserWarning):
    """A criterion was asked of a fit that only the regulariser holds up."""


class GaussianMixture(
    AdaptingMixture,
    BootstrappingMixture,
    ConditioningMixture,
    ReadingMixture,
    sklearn_module.GaussianMixture,
):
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
    _bound_name = "log-likelihood"
    _parameter_constraints = (
        _sklearn_class._parameter_constraints
        | CONSTRAINTS
        | settings.CONSTRAINTS
        | {"covariance_type": [StrOptions(set(TYPES))]}
    )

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

    def _start(self, d: int, has_labels: bool) -> Start:
        shape, layout = (self.n_components, d), TYPES[self.covariance_type].layout
        weights, means, precisions = given = (
            self.weights_init,
            self.means_init,
            self.precisions_init,
        )
        if has_labels and all(value is not None for value in given):
            raise ValueError("init_labels has no effect when all three *_init arrays are given.")
        if precisions is not None:
            precisions = layout.squared(
                parameters.matrices(precisions, layout, shape, "precision")[1]
            )
        return Start(
            super()._start(d, has_labels).method,
            None if weights is None else parameters.weights(weights, shape[0]),
            None if means is None else parameters.array(means, shape, "means"),
            precisions,
        )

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

    def _n_parameters(self) -> int:
        model = TYPES[self.covariance_type]
        shape = np.shape(self.means_)
        has_noise = hasattr(self, "noise_weight_")
        fixed = self.fixed and settings.fixed_values(
            self.fixed, model, shape, has_noise, np.ones(shape[1])
        )
        return n_parameters(model, shape[0], shape[1], has_noise, fixed or None)

    @property
    def noise_density_(self) -> float:
        """Of the noise component: one over the volume of `noise_bounds_`."""
        return float(np.exp(-np.log(np.diff(self.noise_bounds_, axis=0)).sum()))

    def _criteria(self, log_likelihood: float, weight: float) -> dict[str, float]:
        count = self._n_parameters()
        adjusted = log_likelihood - weight * self._remembered().optimism
        found = {
            name: predictions.criterion(name, adjusted, weight, count) for name in ("bic", "aic")
        }
        return {"n_parameters": count, "log_likelihood": log_likelihood, **found}

    def _criterion(self, name: str, X: Any, sample_weight: Any, errors: Any) -> float:
        total, weight = self._total(X, sample_weight, errors, predictions.answer_for(name), True)
        if np.any(getattr(self, "collapsed_", False)):
            optimism = self._remembered().optimism
            total -= weight * optimism
            effect = "counts only what new rows would repeat" if optimism else "may be too low"
            warnings.warn(
                f"Components {np.flatnonzero(self.collapsed_).tolist()} have collapsed: the "
                f"regulariser, not the data, sets their likelihood, so this {name} {effect}. "
                "Use fewer components or a simpler covariance_type, or let gmmfast.select choose.",
                CollapseWarning,
                stacklevel=3,
            )
        return predictions.criterion(name, total, weight, self._n_parameters())

    def aic(self, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
        """Akaike's criterion, -2 log L + 2 p. Lower is better. Warns if `collapsed_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
        error_covariances : array-like, default=None
            As for `fit`.

        Returns
        -------
        aic : float
        """
        return self._criterion("aic", X, sample_weight, error_covariances)

    def bic(self, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
        """The Bayesian criterion, -2 log L + p log n. Lower is better. Warns if `collapsed_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
            Counts: n is their sum.
        error_covariances : array-like, default=None
            As for `fit`.

        Returns
        -------
        bic : float
        """
        return self._criterion("bic", X, sample_weight, error_covariances)

    def icl(self, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
        """The integrated completed likelihood: `bic` - 2 sum of log(largest responsibility).

        Lower is better, and it favours components that do not overlap. Warns if `collapsed_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
        error_covariances : array-like, default=None
            As for `fit`.

        Returns
        -------
        icl : float
        """
        hooks.refuse(self, {"icl": True}, hooks.SCORING)
        return self._criterion("icl", X, sample_weight, error_covariances)

    def _unfitted_part(self, mixture: Mixture) -> Self:
        """It keeps the constraints that a part of a matrix inherits."""
        kind = self.covariance_type
        inherited = kind in ("EII", "VII", "EEI", "VEI", "VVI", "EEE", "VEE", "VVV")
        model = clone(self).set_params(
            covariance_type=kind if inherited else mixture.layout.name,
            weights_init=None,
            means_init=None,
            precisions_init=None,
        )
        model.noise = mixture.noise and "uniform"
        model.prior = None
        model.fixed = None
        return model

    def sorted(self, by: int | str = 0) -> Self:
        """A copy with its components renumbered, so that fits can be compared.

        Parameters
        ----------
        by : int or str, default=0
            The position or name of a column, whose means then rise; or "weights", for the heaviest
            first. The means of each column in turn break ties.

        Returns
        -------
        model : GaussianMixture
        """
        check_is_fitted(self)
        mixture, names = attributes.read(self), list(getattr(self, "feature_names_in_", []))
        is_by_weight = isinstance(by, str) and by == "weights" and by not in names
        keys = [-mixture.weights] if is_by_weight else mixture.means.T[column_positions(self, by)]
        order = np.lexsort([*keys, *mixture.means.T, *mixture.deviations().T][::-1])
        model = copy.deepcopy(self)
        own = ["weights_", "means_", "collapsed_", "shrinkage_", "weights_init", "means_init"]
        state: Any = vars(model)
        state.update(self._consistent_state())
        if not mixture.layout.is_shared:
            own += *attributes.FORMS, "precisions_", "precisions_init"
        state.update({k: np.asarray(state[k])[order] for k in own if state.get(k) is not None})
        attributes.note_assignment(model, None)
        if self.fixed:
            model.fixed = settings.renumbered(self.fixed, mixture, order)
        if (stream := (memory := self._remembered()).stream) and stream.stats:
            memory = memory._replace(stream=stream._replace(stats=stream.stats.take(order)))
        model._remember(memory)
        return model
