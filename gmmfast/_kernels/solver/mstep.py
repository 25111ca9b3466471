"""The M step."""

import math

from ..compiler import Doubles, Kernel, Record, call, routine
from ..compiler.workspace import part, shared
from ..threads.team import Team, for_each
from ..vectors import LONG, add, copy, largest, scale, total
from .algebra import misfit
from .model import LEAST_SHARE, MixtureRecord, StatsRecord, count_behind, matrices
from .regularisation import ObjectiveRecord, complete, factorise, use_floor

_MEMORY = 2e-15  # of the previous covariance, as scikit-learn's counts gain ten epsilons
_HARMLESS = 1e-6  # of trace(precision @ what was added): a row loses a quarter of its square


@routine
def _regularise(objective: ObjectiveRecord, scatters: Doubles, out: MixtureRecord) -> None:
    """Into `scratch.regularised`, as scatters, which need not be positive definite."""
    layout, scratch, size = objective.layout, objective.scratch, out.size
    if objective.clamps:
        factorise(objective, scatters, scratch.counts, size, scratch.regularised, out.factors)
        out.floored = scratch.update.floored[largest(scratch.update.floored, size)]
    for k in range(size):
        own = scratch.regularised + k * layout.cell
        if objective.clamps:
            scale(own, own, scratch.counts[k], layout.cell)
        else:
            copy(own, scatters + k * layout.cell, layout.cell)
            for j in range(layout.width):
                own[j * layout.step] += scratch.counts[k] * objective.floor[j]


@routine
def _find_loss(
    objective: ObjectiveRecord,
    stats: StatsRecord,
    previous: MixtureRecord,
    out: MixtureRecord,
    k: int,
) -> None:
    layout, at, count = objective.layout, k * objective.layout.cell, objective.scratch.counts[k]
    new = misfit(layout, out.factors + at, stats.scatters + at, count)
    old = misfit(layout, previous.factors + at, stats.scatters + at, count)
    objective.scratch.results[k] = count * (new - old)


@routine
def _keep_no_worse(
    objective: ObjectiveRecord, stats: StatsRecord, previous: MixtureRecord, out: MixtureRecord
) -> None:
    """A regularised covariance is not quite the best one, and may fit the rows worse than the one
    before. Keeping that one makes this generalised EM, which never loses likelihood."""
    layout, team, losses = objective.layout, objective.team, objective.scratch.results
    size, cell = matrices(layout, stats.size), layout.cell
    for_each(team, size, size * cell > LONG, _find_loss, objective, stats, previous, out)
    together = total(losses, size)  # constrained covariances go together
    for k in range(size):
        if (together if objective.constrain else losses[k]) > 0:
            copy(out.covariances + k * cell, previous.covariances + k * cell, cell)
            copy(out.factors + k * cell, previous.factors + k * cell, cell)
            out.has_axes = previous.has_axes
            copy(out.axes + k * cell, previous.axes + k * cell, cell if out.has_axes else 0)


@routine
def _maximise(
    objective: ObjectiveRecord, stats: StatsRecord, previous: MixtureRecord, out: MixtureRecord
) -> int:
    layout = objective.layout
    scratch = objective.scratch
    weight = total(stats.counts, stats.size)
    counts = scratch.counts
    size = matrices(layout, stats.size)
    scatters = stats.scatters
    out.size, out.is_estimate, out.has_axes, out.floored = stats.size, 1, 0, math.inf
    for k in range(stats.size):
        counts[k] = count_behind(layout, stats, k, weight)
        out.weights[k] = max(stats.counts[k], LEAST_SHARE * weight) / weight
        out.log_weights[k] = math.log(out.weights[k])
    copy(out.means, stats.means, stats.size * layout.d)
    is_completed = objective.clamps and complete(objective, stats)
    if is_completed:
        scatters = scratch.scatters
    if previous.size and not objective.floor[0]:
        # Unregularised, a component on one row shrinks step by step, and not at once to zero.
        copy(scratch.scatters, scatters, size * layout.cell)
        scatters = scratch.scatters
        for k in range(size):
            at = k * layout.cell
            add(scatters + at, previous.covariances + at, counts[k] * _MEMORY, layout.cell)
    use_floor(objective, 1)
    if objective.constrain:
        _regularise(objective, scatters, out)
        use_floor(objective, 0)
        call(objective.constrain, objective, previous, out)
        scatters, counts = scratch.regularised, scratch.ones
    if not factorise(objective, scatters, counts, size, out.covariances, out.factors):
        return 0
    if not objective.constrain:
        out.floored = scratch.update.floored[largest(scratch.update.floored, size)]
    if is_completed:
        out.floored = math.inf
    has_predecessor = previous.size and previous.is_estimate and objective.is_monotone
    if has_predecessor and objective.floor[0] and out.floored > _HARMLESS:
        _keep_no_worse(objective, stats, previous, out)
    return 1


@routine
def estimate(
    objective: ObjectiveRecord, stats: StatsRecord, previous: MixtureRecord, out: MixtureRecord
) -> int:
    """Whether every covariance is positive definite. `previous` has size zero if there is none."""
    if not objective.options:
        return _maximise(objective, stats, previous, out)
    options = objective.options
    call(options.before, objective, stats)
    is_definite = _maximise(objective, options.stats, previous, out)
    call(options.after, objective, stats, out)
    return is_definite


class Request(Record):
    team: Team = shared()
    objective: ObjectiveRecord = part()
    stats: StatsRecord = part()
    previous: MixtureRecord = part()
    out: MixtureRecord = part()
    is_definite: int


@Kernel
def estimate_once(job: Request) -> None:
    job.is_definite = estimate(job.objective, job.stats, job.previous, job.out)


@Kernel
def complete_once(job: Request) -> None:
    """In place."""
    objective, stats = job.objective, job.stats
    if complete(objective, stats):
        elements = matrices(objective.layout, stats.size) * objective.layout.cell
        copy(stats.scatters, objective.scratch.scatters, elements)
