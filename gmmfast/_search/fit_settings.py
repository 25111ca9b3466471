"""What a fit is asked to do."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from .._em import Fit, loop
from .._model import Mixture, Stats
from .automatic import PLAY_OFF_STEPS


class Start(NamedTuple):
    """How to begin. Given parameters replace those that the method finds."""

    method: str = "auto"  # or "labels", "earlier", or a key of `starts.NAMED`
    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None  # in the layout's shape
    earlier: Mixture | Stats | None = None  # of another fit, to go on from
    rivals: Sequence[Stats] = ()  # further starts for the search, all full or all diagonal
    attempt: int = 0  # the number of the restart

    @classmethod
    def at(cls, earlier: Mixture | Stats) -> "Start":
        return cls("earlier", earlier=earlier)

    @property
    def is_random(self) -> bool:
        return self.method not in ("labels", "earlier")

    @property
    def is_searched(self) -> bool:
        """True if the search finds it, and so has tried its moves already."""
        return self.method == "auto" and self.means is None


class Listener:
    """Hears how a fit is going."""

    report: loop.Report | None = None

    def began(self, attempt: int) -> None:
        pass

    def starting(self) -> AbstractContextManager[object]:
        """Entered while the start is found."""
        return nullcontext()

    def ended(self, fit: Fit) -> None:
        pass


class Settings(NamedTuple):
    n_components: int
    start: Start = Start()
    tol: float | None = None  # None accelerates EM, and chooses when to stop
    max_iter: int = 1000
    n_init: int = 1
    listener: Listener = Listener()
    last_bound: float = -math.inf  # of the fit that this one goes on from
    is_rough: bool = False  # a few steps are enough, as the fit only serves to compare models

    @property
    def stops_early(self) -> bool:
        """True if `tol` or `max_iter` suggests that the user wants EM to stop early."""
        return self.tol is not None or self.max_iter < PLAY_OFF_STEPS
