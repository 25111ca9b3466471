"""Mixtures and their statistics, and what follows from one without any rows."""

from .layout import DIAG, FULL, ILL_DEFINED, SPHERICAL, IllDefinedError, Layout, groups
from .mixtures import Mixture, Posterior, logarithms
from .statistics import Stats
