"""The degrees of freedom of Student's t components, by Fisher scoring.

EM's own step for them crawls near the Gaussian. This one can overshoot, and is then halved.
"""

from ..compiler import Kernel, routine
from ..elementary import LN2
from ..gamma import digamma, trigamma
from ..vectors import copy
from .model import MixtureRecord, StatsRecord
from .regularisation import ObjectiveRecord

FIXED, SHARED, EACH = range(3)
MOST_DOF = 1000.0  # a Gaussian, to within a millionth of a nat a row for each column squared
_MOST_FACTOR = 4  # by which a step changes 1 / nu
_SAME = 1e-3  # a smaller step, as a part of 1 / nu, is not halved but left out


@routine
def _score(objective: ObjectiveRecord, stats: StatsRecord, dof: float, k: int) -> float:
    """The slope of the log-likelihood in nu, from a pass's own sums."""
    share, logs = stats.tails[2 * k], stats.tails[2 * k + 1] * LN2
    gammas = digamma((dof + objective.layout.d) / 2) - digamma(dof / 2)
    return (share * (gammas + 1) - stats.counts[k] - logs) / 2


@routine
def _information(dof: float, d: int) -> float:
    """Fisher's, of one row (Lange, Little and Taylor, 1989)."""
    gammas = (trigamma(dof / 2) - trigamma((dof + d) / 2)) / 4
    return gammas - d * (dof + d + 4) / (2 * dof * (dof + d) * (dof + d + 2))


@routine
def _step(objective: ObjectiveRecord, dof: float, score: float, rows: float) -> float:
    """In 1 / nu, in which the likelihood is nearly a parabola up to the Gaussian."""
    factor = 1 - score / (max(rows, 1e-9) * _information(dof, objective.layout.d) * dof)
    factor = min(max(factor, 1 / _MOST_FACTOR), _MOST_FACTOR)
    return min(max(dof / factor, objective.least_dof), MOST_DOF)


@Kernel
def take_in(objective: ObjectiveRecord, mixture: MixtureRecord, stats: StatsRecord) -> None:
    """After a pass. The next degrees of freedom go in the place of `stats.tails`, and the counts
    become the sums of r: the Gaussian M step is then Student's."""
    found = objective.scratch.results
    score = rows = 0.0
    for k in range(stats.size):
        own, share = _score(objective, stats, mixture.dof[k], k), stats.tails[2 * k]
        found[k] = _step(objective, mixture.dof[k], own, share)
        score += own
        rows += share
        stats.counts[k] = share
    for k in range(stats.size if objective.dof_kind == SHARED else 0):
        found[k] = _step(objective, mixture.dof[0], score, rows)
    copy(stats.tails, mixture.dof if objective.dof_kind == FIXED else found, stats.size)


@routine
def go_back(mixture: MixtureRecord, kept: MixtureRecord) -> int:
    """Half way, after a step that lost. Returns whether they had moved."""
    has_moved = 0
    for k in range(mixture.size):
        old, new = kept.dof[k], mixture.dof[k]
        has_moved = has_moved or new != old
        mixture.dof[k] = old if abs(new - old) < _SAME * old else 2 / (1 / old + 1 / new)
    return has_moved
