"""Opening a saved model."""

from typing import Any

from .bayesian import BayesianGaussianMixture
from .gaussian import GaussianMixture
from .pipelines.classifier import MixtureClassifier
from .pipelines.detector import MixtureOutlierDetector
from .pipelines.imputer import MixtureImputer
from .pipelines.regressor import MixtureRegressor
from .storage import file_format
from .student import StudentMixture

_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        GaussianMixture,
        BayesianGaussianMixture,
        StudentMixture,
        MixtureClassifier,
        MixtureImputer,
        MixtureOutlierDetector,
        MixtureRegressor,
    )
}


def load(path: file_format.File) -> Any:
    """Read a model that ``model.save`` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str, path-like or binary file object

    Returns
    -------
    model : estimator
        Of the class that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, foreign, inconsistent, or from a newer gmmfast.
    """
    return file_format.read(path, lambda saved: _CLASSES[saved.name]._restored(saved))
