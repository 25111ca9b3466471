"""Gaussian mixture models fitted by EM: fast on multicore CPUs, and right by default."""

from importlib import import_module
from types import ModuleType

from ._estimators.adapting import Statistics
from ._estimators.bayesian import BayesianGaussianMixture
from ._estimators.criteria import CollapseWarning
from ._estimators.gaussian import GaussianMixture
from ._estimators.hooks import SKLEARN_DEFAULTS
from ._estimators.inputs.settings import Prior
from ._estimators.likelihood_ratio import LikelihoodRatio, likelihood_ratio_test
from ._estimators.loading import load
from ._estimators.many import Mixtures, fit_many
from ._estimators.patching import patch_sklearn, unpatch_sklearn
from ._estimators.pipelines.classifier import MixtureClassifier
from ._estimators.pipelines.detector import MixtureOutlierDetector
from ._estimators.pipelines.imputer import MixtureImputer
from ._estimators.pipelines.regressor import MixtureRegressor
from ._estimators.precompile import precompile
from ._estimators.reports.intervals import Bootstrap
from ._estimators.reports.summary import MixtureSummary
from ._estimators.selection import Selection, select
from ._estimators.storage import old_pickles as _old_pickles
from ._estimators.student import StudentMixture
from ._version import __version__ as __version__

__all__ = [
    "SKLEARN_DEFAULTS",
    "BayesianGaussianMixture",
    "Bootstrap",
    "CollapseWarning",
    "GaussianMixture",
    "LikelihoodRatio",
    "MixtureClassifier",
    "MixtureImputer",
    "MixtureOutlierDetector",
    "MixtureRegressor",
    "MixtureSummary",
    "Mixtures",
    "Prior",
    "Selection",
    "Statistics",
    "StudentMixture",
    "fit_many",
    "likelihood_ratio_test",
    "load",
    "patch_sklearn",
    "precompile",
    "select",
    "unpatch_sklearn",
]

# A pickle names a class by its module, so that must be the public one.
_CLASSES = {name: globals()[name] for name in __all__ if isinstance(globals()[name], type)}
for _class in _CLASSES.values():
    _class.__module__ = __name__
_old_pickles.provide_names(_CLASSES)


def __getattr__(name: str) -> ModuleType:
    """Import `gmmfast.plot`, and with it matplotlib, on first use."""
    if name == "plot":
        return import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
