"""Compiled arithmetic on plain arrays. The only package that imports Numba."""

from .compiler import APART, Kernel, aligned, new, taken
from .passes.plan import Program, size_class
from .products import product
from .solver.cholesky import Floor
from .solver.model import LEAST_SHARE, MixtureRecord, StatsRecord
from .solver.sizes import Sizes
