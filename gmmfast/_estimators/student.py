"""The estimator with heavy tails."""

from numbers import Real
from typing import Any, NoReturn

from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from .._em import TYPES, Objective
from .._em.objective import Tails
from .._kernels import Floor
from . import conditioning, criteria, sorting
from .base import MixtureEstimator
from .gaussian import GaussianMixture


class StudentMixture(MixtureEstimator):
    """A mixture of Student's t distributions, for clusters with heavier tails than a Gaussian's.

    Settings, attributes and methods not listed here are those of `GaussianMixture`. It takes no
    missing values, `labels` or `error_covariances`.

    Parameters
    ----------
    dof : {"shared", "each"} or float, default="shared"
        One number of degrees of freedom for all the components, or one for each, from 1 to 1,000;
        or a number to hold fixed.
    covariance_type : str, default="full"
        The model of the scale matrices.
    precisions_init : array-like, default=None
        The inverses of the scale matrices.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    scales_ : ndarray
        Shaped as `GaussianMixture.covariances_`. A covariance is its scale times dof / (dof - 2).
    dof_ : ndarray of shape (n_components,)
    """

    _refuses_gaps = "StudentMixture"
    _parameter_constraints = {
        name: each
        for name, each in GaussianMixture._parameter_constraints.items()
        if name not in ("noise", "prior", "fixed", "half_life")
    } | {"dof": [StrOptions({"shared", "each"}), Interval(Real, 0, 1e6, closed="right")]}

    aic = criteria.aic
    bic = criteria.bic
    icl = criteria.icl
    sorted = sorting.sorted
    _unfitted_part = conditioning.unfitted_part

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        dof: float | str = "shared",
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
    ) -> None:
        settings = locals()
        self.__dict__.update({name: settings[name] for name in StudentMixture._get_param_names()})

    def _objective(self, floor: Floor) -> Objective:
        return Objective(TYPES[self.covariance_type], floor, tails=Tails.of(self.dof))

    def _n_parameters(self) -> int:
        return super()._n_parameters() + Tails.of(self.dof).n_parameters(len(self.means_))

    def _refuse(self, *arguments: Any, **more: Any) -> NoReturn:
        raise ValueError("StudentMixture does not support scikit-learn's steps or classes.")

    _check_parameters = _initialize = _m_step = _get_parameters = _set_parameters = _refuse
    _estimate_log_prob = _estimate_log_weights = to_sklearn = _refuse

    @classmethod
    def from_sklearn(cls, model: Any) -> NoReturn:
        """Refused: scikit-learn has no such class."""
        cls()._refuse()

    @available_if(lambda self: False)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> NoReturn:
        """Absent, so that scikit-learn's tools do not take it for a stream's."""
        self._refuse()
