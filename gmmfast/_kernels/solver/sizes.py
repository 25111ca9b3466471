"""The sizes that the solver's records declare their arrays by. See `compiler.workspace`."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..passes.plan import PassSizes, Program, Shape, plan_for


class Sizes(NamedTuple):
    d: int  # columns
    K: int = 1  # the most components
    workers: int = 1
    model: Any = None  # a `CovarianceModel`
    n: int = 0  # the most rows
    program: Program | None = None  # of the E step; None if Python makes the passes
    own_program: Program | None = None  # the same, with a covariance for each component
    stored: np.dtype = np.dtype(np.float64)
    is_accelerated: bool = True
    is_in_place: bool = False  # scatters and covariances are lent: see `mstep.estimate_in_place`

    @property
    def layout(self) -> Any:
        return self.model.layout

    @property
    def matrices(self) -> tuple[int, ...]:
        """The shape of a mixture's covariances."""
        return self.layout.shape(self.K, self.d)

    @property
    def own_matrices(self) -> tuple[int, ...]:
        return (0,) if self.is_in_place else self.matrices

    @property
    def cell(self) -> int:
        """Elements in one of them."""
        return math.prod(self.matrices[1:])

    @property
    def point(self) -> int:
        """Elements in a point of `extrapolation`."""
        return self.K * (1 + self.d) + math.prod(self.matrices) + 1 if self.is_accelerated else 0

    @property
    def alone(self) -> "Sizes":
        """For a job that one worker does whole."""
        return self._replace(workers=1)

    @property
    def doubled(self) -> "Sizes":
        """For a repair: two halves of each component, and a clump."""
        return self._replace(K=2 * self.K + 1)

    @property
    def unconstrained(self) -> "Sizes":
        return self._replace(model=self.model.unconstrained, program=self.own_program)

    def of_pass(self, program: Program | None = None) -> PassSizes:
        shape = Shape(self.n, self.d, self.K, self.stored)
        return PassSizes(plan_for(shape, program or self.program), self.workers)
