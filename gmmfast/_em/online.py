"""Stepwise online EM (Cappe and Moulines, 2009): scale the old `Stats`, add the new, update."""

import math
from typing import NamedTuple

from .._data import Survey
from .._data.sources import row_weight
from .._model import Stats

# Row t counts in proportion to t^2: rows that met an early, worse model fade, whatever the batches.
_RECENCY = 3


class Seen(NamedTuple):
    """All rows so far, with their weights in the units that they were given in."""

    weight: float = 0.0
    typical: float = 1.0  # see `Survey`

    def after(self, batch: Survey) -> "Seen":
        share = batch.weight / (self.weight + batch.weight)
        return Seen(self.weight + batch.weight, (1 - share) * self.typical + share * batch.typical)

    @property
    def unit(self) -> float:
        """The weight of one row."""
        return row_weight(self.typical)

    def decay(self, batch: Survey, half_life: float | None) -> float:
        """What is left of a row's weight once the batch has arrived."""
        return 0.5 ** (batch.weight / self.after(batch).unit / (half_life or math.inf))


def weighted(
    old: Stats, new: Stats, decay: float, seen: Seen | None, batch: Survey, unit: float
) -> tuple[Stats, Stats]:
    """The earlier rows' statistics and the batch's, in the proportions in which to merge them.

    Their sum has the weight that is remembered, in rows of weight `unit`. Given what was `seen`,
    recent rows count more.
    """
    earlier, weight = old.counts.sum(), batch.weight
    remembered = earlier * decay + weight
    step = weight / remembered
    if seen is not None:
        step = max(step, 1 - (seen.weight / (seen.weight + weight)) ** _RECENCY)
    rows = remembered / unit
    return old.scaled((1 - step) * rows / earlier), new.scaled(step * rows / weight)
