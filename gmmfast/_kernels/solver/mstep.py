"""The M step."""

import math

from ..compiler import Doubles, Kernel, Record, call, routine
from ..compiler.workspace import constant, part, shared
from ..threads.team import Team, for_each
from ..vectors import SHORT, add, copy, largest, put, scale, total
from .algebra import misfit
from .caps import cap_floors
from .model import LEAST_SHARE, MixtureRecord, StatsRecord, copy_mixture, count_behind, matrices
from .regularisation import ObjectiveRecord, factorise, use_floor, use_resolution
from .shrinkage import most_tried, pool, shrink, widen
from .sizes import Sizes

_MEMORY = 2e-15  # of the previous covariance, as scikit-learn's counts gain ten epsilons
HARMLESS = 1e-6  # of trace(precision @ what was added): a row loses a quarter of its square


@routine
def _factorise(
    objective: ObjectiveRecord,
    stats: StatsRecord,
    previous: MixtureRecord,
    covariances: Doubles,
    out: MixtureRecord,
) -> int:
    """Regularised, and with no constraint. Returns whether all are positive definite."""
    layout, scratch, scatters = objective.layout, objective.scratch, stats.scatters
    size, cell = matrices(layout, stats.size), layout.cell
    use_floor(objective, 1)
    use_resolution(objective, stats.means, size)
    if scratch.borrows:
        shrink(objective, stats, out)
        scatters = out.covariances
    elif previous.size and not objective.floor[0]:
        # Unregularised, a component on one row shrinks step by step, and not at once to zero.
        scatters = out.covariances
        copy(scatters, stats.scatters, size * cell)
        for k in range(size):
            add(
                scatters + k * cell,
                previous.covariances + k * cell,
                scratch.counts[k] * _MEMORY,
                cell,
            )
    if objective.constrain and not objective.clamps:  # they need not be positive definite yet
        for k in range(size):
            scale(covariances + k * cell, scatters + k * cell, 1 / scratch.counts[k], cell)
            for j in range(layout.width):
                covariances[k * cell + j * layout.step] += objective.floor[j]
        return 1
    is_definite = factorise(objective, scatters, scratch.counts, size, covariances, out.factors)
    out.floored = scratch.update.floored[largest(scratch.update.floored, size)]
    if scratch.borrows and objective.is_tuned and layout.is_square:
        widen(objective, stats, covariances, out.factors)
    return is_definite


@routine
def _find_loss(
    objective: ObjectiveRecord,
    stats: StatsRecord,
    previous: MixtureRecord,
    out: MixtureRecord,
    k: int,
) -> None:
    layout, scratch = objective.layout, objective.scratch
    at, count = k * layout.cell, scratch.counts[k]
    scratch.results[k] = 0.0
    if objective.constrain or out.shrinkage[k] or scratch.update.floored[k] > HARMLESS:
        new = misfit(layout, out.factors + at, stats.scatters + at, count)
        old = misfit(layout, previous.factors + at, stats.scatters + at, count)
        scratch.results[k] = count * (new - old)


@routine
def _keep_no_worse(
    objective: ObjectiveRecord, stats: StatsRecord, previous: MixtureRecord, out: MixtureRecord
) -> None:
    """A regularised covariance is not quite the best one, and may fit the rows worse than the one
    before. Keeping that one makes this generalised EM, which never loses likelihood."""
    layout, team, losses = objective.layout, objective.team, objective.scratch.results
    size, cell = matrices(layout, stats.size), layout.cell
    for_each(team, size, size * cell > SHORT, _find_loss, objective, stats, previous, out)
    together = total(losses, size)  # constrained covariances go together
    for k in range(size):
        if (together if objective.constrain else losses[k]) > 0:
            copy(out.covariances + k * cell, previous.covariances + k * cell, cell)
            copy(out.factors + k * cell, previous.factors + k * cell, cell)
            out.shrinkage[k] = previous.shrinkage[k]
            out.has_axes = previous.has_axes
            copy(out.axes + k * cell, previous.axes + k * cell, cell if out.has_axes else 0)


@routine
def _prepare(objective: ObjectiveRecord, stats: StatsRecord, room: MixtureRecord) -> None:
    """What needs all the components."""
    objective.has_caps = 0
    if not objective.is_running:
        cap_floors(objective, stats)
    objective.scratch.borrows = objective.clamps and pool(objective, stats, room)
    objective.scratch.weight = max(total(stats.counts, stats.size), LEAST_SHARE * stats.noise)


@routine
def _maximise(
    objective: ObjectiveRecord, stats: StatsRecord, previous: MixtureRecord, out: MixtureRecord
) -> int:
    """After `_prepare`. Unless the model is constrained, these may be some components only."""
    layout, scratch = objective.layout, objective.scratch
    weight = scratch.weight
    size = matrices(layout, stats.size)
    out.size = stats.size
    out.has_axes = 0
    out.floored = math.inf
    for k in range(stats.size):
        scratch.counts[k] = count_behind(layout, stats, k, weight)
        out.weights[k] = max(stats.counts[k], LEAST_SHARE * weight) / weight
        out.log_weights[k] = math.log(out.weights[k])
    put(out.dof, objective.first_dof, stats.size)
    put(out.shrinkage, 0.0, stats.size)
    copy(out.means, stats.means, stats.size * layout.d)
    W = scratch.regularised if objective.constrain else out.covariances
    is_definite = _factorise(objective, stats, previous, W, out)
    if objective.constrain:
        for k in range(size):
            scale(W + k * layout.cell, W + k * layout.cell, scratch.counts[k], layout.cell)
        use_floor(objective, 0)
        call(objective.constrain, objective, previous, out)
        is_definite = factorise(objective, W, scratch.ones, size, out.covariances, out.factors)
    is_regularised = out.floored > HARMLESS or total(out.shrinkage, size) > 0
    if is_definite and objective.never_loses and is_regularised:
        _keep_no_worse(objective, stats, previous, out)
    return is_definite


@routine
def estimate(
    objective: ObjectiveRecord, stats: StatsRecord, previous: MixtureRecord, out: MixtureRecord
) -> int:
    """Whether every covariance is positive definite. `previous` has size zero if there is none."""
    options = objective.options
    if objective.variational:
        call(objective.variational.update, objective, stats, out)
        return objective.variational.is_definite
    if options:
        call(options.before, objective, stats)
    counted = options.stats if options else stats
    _prepare(objective, counted, out)
    is_definite = _maximise(objective, counted, previous, out)
    if options:
        call(options.after, objective, stats, out)
    return is_definite


def _group(sizes: Sizes) -> int:
    return min(max(sizes.workers, most_tried(sizes.d)), sizes.K)


class InPlace(Record):
    group: int = constant(_group)  # components at a time
    room: MixtureRecord = part(lambda s: s._replace(K=_group(s), is_in_place=False))
    stats: StatsRecord = part(lambda s: s._replace(K=0))  # these two are views of a group
    mixture: MixtureRecord = part(lambda s: s._replace(K=0))


@routine
def estimate_in_place(
    objective: ObjectiveRecord, job: InPlace, stats: StatsRecord, mixture: MixtureRecord
) -> int:
    """`estimate` over the previous mixture, for full covariances with no options. They may even lie
    where the scatters do."""
    layout, some, old = objective.layout, job.stats, job.mixture
    is_definite, floored = 1, 0.0
    _prepare(objective, stats, job.room)
    for first in range(0, stats.size, job.group):
        some.size = min(stats.size - first, job.group)
        some.counts = stats.counts + first
        some.means = stats.means + first * layout.d
        some.scatters = stats.scatters + first * layout.cell
        old.size = some.size if mixture.size else 0
        old.weights = mixture.weights + first
        old.log_weights = mixture.log_weights + first
        old.shrinkage = mixture.shrinkage + first
        old.dof = mixture.dof + first
        old.means = mixture.means + first * layout.d
        old.covariances = mixture.covariances + first * layout.cell
        old.factors = mixture.factors + first * layout.cell
        is_definite = _maximise(objective, some, old, job.room) and is_definite
        copy_mixture(layout, old, job.room)
        floored = max(floored, job.room.floored)
    mixture.size = stats.size
    mixture.floored = floored
    return is_definite


class Request(Record):
    team: Team = shared()
    objective: ObjectiveRecord = part()
    nothing: MixtureRecord = part(lambda s: s._replace(K=0))  # in place of a previous mixture
    out: MixtureRecord = part()
    is_definite: int


@Kernel
def estimate_once(job: Request, stats: StatsRecord, previous: MixtureRecord) -> None:
    job.is_definite = estimate(job.objective, stats, previous, job.out)
