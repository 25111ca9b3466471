"""Mixtures and their statistics, and what follows from one without any rows."""

from .layout import DIAG, FULL, ILL_DEFINED, SPHERICAL, IllDefinedError, Layout, groups
from .mixture import Mixture, Noise, Posterior, logarithms
from .stats import Stats
