"""The variational estimator."""

from typing import Any

import numpy as np
from sklearn.mixture import _bayesian_mixture as sklearn_module

from .._data import Summary
from .._em import TYPES, Objective
from .._em.bayes import Hyperparameters, Variational
from .._em.passes import overall
from .._kernels import Floor
from .._model import Mixture, Posterior
from .._search.fit_settings import Start
from . import conditioning
from .base import CONSTRAINTS, MixtureEstimator
from .gaussian import GaussianMixture
from .inputs import parameters
from .storage import attributes


class BayesianGaussianMixture(MixtureEstimator, sklearn_module.BayesianGaussianMixture):
    """A variational mixture: a drop-in for ``sklearn.mixture.BayesianGaussianMixture``.

    It can leave components unused, so `n_components` is an upper bound. Only `impute` takes
    missing values. `marginal` and `condition` return a `GaussianMixture`.
    Settings and attributes not listed here are those of `GaussianMixture`, without the three
    ``*_init`` arrays.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float or "auto", default="auto"
        A number applies to the bound, which here is a sum over rows.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}, \
default="dirichlet_process"
    weight_concentration_prior : float, default=None
        Lower values use fewer components. None is 1 / n_components.
    mean_precision_prior : float, default=None
        How many rows the prior mean is worth. None is 1.
    mean_prior : array-like of shape (n_features,), default=None
        None is the mean of X.
    degrees_of_freedom_prior : float, default=None
        Of the Wishart prior; above n_features - 1. None is n_features.
    covariance_prior : float or array-like, default=None
        Of shape (n_features, n_features) for full and tied, (n_features,) for diag, and a float for
        spherical. None is the covariance of X.

    Attributes
    ----------
    weight_concentration_ : ndarray of shape (n_components,), or a pair of them
        The Dirichlet's parameters, or the Beta parameters of the process's sticks.
    mean_precision_ : ndarray of shape (n_components,)
    degrees_of_freedom_ : ndarray of shape (n_components,), or a float if tied
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, \
covariance_prior_
        The priors that were used.
    lower_bound_ : float
        The evidence bound, summed over rows and without its constant terms.
    """

    _sklearn_class = sklearn_module.BayesianGaussianMixture
    _refuses_gaps = "BayesianGaussianMixture"
    _bound_name = "lower bound"
    weight_concentration_: Any
    mean_precision_: Any
    degrees_of_freedom_: Any
    _parameter_constraints = _sklearn_class._parameter_constraints | CONSTRAINTS

    impute = conditioning.impute
    condition = conditioning.condition

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        progress: bool = False,
        half_life: float | None = None,
    ) -> None:
        super().__init__(
            n_components=n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weight_concentration_prior_type=weight_concentration_prior_type,
            weight_concentration_prior=weight_concentration_prior,
            mean_precision_prior=mean_precision_prior,
            mean_prior=mean_prior,
            degrees_of_freedom_prior=degrees_of_freedom_prior,
            covariance_prior=covariance_prior,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
            verbose_interval=verbose_interval,
        )
        self.n_jobs, self.progress, self.half_life = n_jobs, progress, half_life

    def _start(self, d: int, has_labels: bool) -> Start:
        return Start("labels" if has_labels else self.init_params)

    def _criteria(self, log_likelihood: float, weight: float) -> dict[str, float]:
        return {"log_likelihood": log_likelihood}

    def _objective_for(self, summary: Summary) -> Objective:
        data = summary.source
        floor = self._regulariser(summary)
        layout = TYPES[self.covariance_type].layout
        d, stand_in = data.d, np.empty((0, data.d))
        self._check_weights_parameters()
        self._check_precision_parameters(stand_in)
        self.mean_precision_prior_ = self.mean_precision_prior or 1.0
        whole = overall(data, layout.own)
        given = whole.means[0] if self.mean_prior is None else self.mean_prior
        self.mean_prior_ = parameters.array(given, (d,), "means")
        if self.covariance_prior is None:  # unbiased, as numpy.cov is
            scatter = whole.scatters[0] / whole.counts[0] * (data.size / max(data.size - 1, 1))
            self.covariance_prior_ = scatter.reshape(layout.identity(d).shape)[()]
        elif layout.is_round:
            self.covariance_prior_ = parameters.array(
                self.covariance_prior, (), "spherical covariance_prior"
            )[()]
        else:
            self._checkcovariance_prior_parameter(stand_in)
        return self._objective(floor)

    def _objective(self, floor: Floor) -> Variational:
        prior = Hyperparameters(
            self.weight_concentration_prior_type == "dirichlet_process",
            self.weight_concentration_prior_,
            np.array(self.mean_prior_, float),
            self.mean_precision_prior_,
            self.degrees_of_freedom_prior_,
            np.array(self.covariance_prior_, float, order="C", ndmin=1),
        )
        return Variational(TYPES[self.covariance_type], floor, prior)

    def _in_use(self) -> np.ndarray:
        return np.asarray(self.mean_precision_) - self.mean_precision_prior_ > 0.5

    def _unfitted_part(self, mixture: Mixture) -> GaussianMixture:
        return GaussianMixture(covariance_type=self.covariance_type, n_jobs=self.n_jobs)

    def _scored(self, mixture: Mixture) -> Mixture:
        fields = self.mean_precision_, self.degrees_of_freedom_
        concentration = np.array(self.weight_concentration_, float, ndmin=2)
        posterior = Posterior(concentration, *(np.array(f, float, ndmin=1) for f in fields))
        log_weights = posterior.log_weights(mixture.means.shape[1])
        return mixture._replace(
            log_weights=parameters.array(
                log_weights, mixture.weights.shape, "weight_concentration_"
            )
        )

    def _write(self, mixture: Mixture, dtype: Any) -> None:
        """Always float64, as scikit-learn's class returns."""
        if (posterior := mixture.posterior) is None:  # a warm start with no iterations
            return
        concentration, self.mean_precision_, degrees = posterior
        self.weight_concentration_ = (
            tuple(concentration) if posterior.is_process else concentration[0]
        )
        self.degrees_of_freedom_ = degrees[0] if mixture.layout.is_shared else degrees
        attributes.write(self, mixture._replace(weights=posterior.weights()))
