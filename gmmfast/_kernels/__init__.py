"""Compiled arithmetic on plain arrays. The only package that imports Numba."""

from .compiler import Kernel, new
from .passes.plan import Program, size_class
from .solver.cholesky import Floor, times_transpose
from .solver.model import LEAST_SHARE, MixtureRecord, StatsRecord
from .solver.sizes import Sizes
