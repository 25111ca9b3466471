"""Components that only the regulariser holds up: on too few rows, or flat where the data is not."""

from ..compiler import Doubles, Integers, Kernel, routine
from ..vectors import total
from .caps import add_between, cap_floors, sum_within
from .cholesky import FLAT
from .model import LEAST_SHARE, MixtureRecord, StatsRecord
from .priors import is_given
from .regularisation import VARIABLE, ObjectiveRecord, factorise, use_floor

FLOORED = 0.5  # directions. Where the floor holds up fewer in all, no component is flat


@routine
def _flat_directions(objective: ObjectiveRecord, scatter: Doubles, count: float) -> int:
    layout, scratch = objective.layout, objective.scratch
    scratch.vector[0] = max(count, LEAST_SHARE)
    use_floor(objective, 1)
    scratch.update.has_errors = 0
    scratch.update.clamps = 1
    factorise(objective, scatter, scratch.vector, 1, scratch.covariance, scratch.factor)
    flat = 0
    for j in range(layout.width):
        root = scratch.factor[j * layout.step]
        flat += 1 if root * scratch.update.added[j] * root > FLAT else 0
    return flat


@routine
def _mark_flat(objective: ObjectiveRecord, stats: StatsRecord, least: float, out: Integers) -> None:
    """Those with these rows or more. A constant or collinear column is flat for all alike."""
    layout, scatter = objective.layout, objective.scratch.pooled
    weight = total(stats.counts, stats.size)
    sum_within(objective, stats, scatter)
    of_shared = _flat_directions(objective, scatter, weight)
    add_between(objective, stats, scatter)
    of_all = _flat_directions(objective, scatter, weight)
    for k in range(stats.size):
        flat = of_shared
        if not out[k] and (objective.shape == VARIABLE or objective.volume == VARIABLE):
            own = _flat_directions(objective, stats.scatters + k * layout.cell, stats.counts[k])
            flat = own if objective.shape == VARIABLE or own == layout.width else flat
        out[k] = out[k] or (flat > of_all and stats.counts[k] >= least)


@Kernel
def find_collapsed(objective: ObjectiveRecord, mixture: MixtureRecord, stats: StatsRecord) -> None:
    """Into `scratch.is_collapsed`. A prior makes up for few rows, but not for equal ones."""
    layout, options, out = objective.layout, objective.options, objective.scratch.is_collapsed
    has_prior = 1 if options and options.dof else 0
    needed = objective.rows_needed - 0.5
    n_short = 0
    for k in range(stats.size):
        rows = stats.counts[k]
        if layout.is_shared:
            rows = total(stats.counts, stats.size) - stats.size + 1
        out[k] = rows < needed and not has_prior
        n_short += out[k]
    if n_short < stats.size and (has_prior or mixture.floored >= FLOORED):
        cap_floors(objective, stats)
        _mark_flat(objective, stats, 2.0 * objective.rows_needed if has_prior else 0.0, out)
    for k in range(stats.size if options else 0):
        out[k] = out[k] and not is_given(options, options.covariances, k * layout.stride)
