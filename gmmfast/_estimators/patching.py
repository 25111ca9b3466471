"""Putting gmmfast's classes in ``sklearn.mixture``."""

import sklearn.mixture

from .bayesian import BayesianGaussianMixture
from .gaussian import GaussianMixture

_CLASSES = GaussianMixture, BayesianGaussianMixture


def patch_sklearn() -> None:
    """Make ``sklearn.mixture`` hand out gmmfast's two classes, with gmmfast's defaults.

    Call it before importing a library that does ``from sklearn.mixture import ...``.
    It affects this process only. Calling it again does nothing.
    """
    for cls in _CLASSES:
        setattr(sklearn.mixture, cls.__name__, cls)


def unpatch_sklearn() -> None:
    """Put scikit-learn's own classes back in ``sklearn.mixture``."""
    for cls in _CLASSES:
        setattr(sklearn.mixture, cls.__name__, cls._sklearn_class)
