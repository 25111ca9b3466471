"""The M step."""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles, Record, call, fields
from ..compiler.routines import routine
from ..threads.team import for_each
from ..vectors import LONG, add, copy, largest, scale, total
from .model import Mixture, Stats, matrices, misfit
from .regularisation import LEAST_SHARE, Knowledge, Objective, complete, factorise, use_floor

_MEMORY = 2e-15  # of the previous covariance, as scikit-learn's counts gain ten epsilons
_HARMLESS = 1e-6  # of trace(precision @ what was added): a row loses a quarter of its square


@routine
def _regularise(objective: Objective, scatters: Doubles, out: Mixture) -> None:
    """Into `scratch.regularised`, as scatters, which need not be positive definite."""
    form, scratch, size = objective.form, objective.scratch, out.size
    if objective.clamps:
        factorise(objective, scatters, scratch.counts, size, scratch.regularised, out.factors)
        out.held = scratch.update.held[largest(scratch.update.held, size)]
    for k in range(size):
        own = scratch.regularised + k * form.cell
        if objective.clamps:
            scale(own, own, scratch.counts[k], form.cell)
        else:
            copy(own, scatters + k * form.cell, form.cell)
            for j in range(form.width):
                own[j * form.step] += scratch.counts[k] * objective.floor[j]


@routine
def _find_loss(objective: Objective, stats: Stats, previous: Mixture, out: Mixture, k: int) -> None:
    form, at, count = objective.form, k * objective.form.cell, objective.scratch.counts[k]
    new = misfit(form, out.factors + at, stats.scatters + at, count)
    old = misfit(form, previous.factors + at, stats.scatters + at, count)
    objective.scratch.results[k] = count * (new - old)


@routine
def _keep_no_worse(objective: Objective, stats: Stats, previous: Mixture, out: Mixture) -> None:
    """A regularised covariance is not quite the best one, and may fit the rows worse than the one
    before. Keeping that one makes this generalised EM, which never loses likelihood."""
    form, team, losses = objective.form, objective.scratch.team, objective.scratch.results
    size, cell = matrices(form, stats.size), form.cell
    for_each(team, size, size * cell > LONG, _find_loss, objective, stats, previous, out)
    together = total(losses, size)  # constrained covariances go together
    for k in range(size):
        if (together if objective.constrain else losses[k]) > 0:
            copy(out.covariances + k * cell, previous.covariances + k * cell, cell)
            copy(out.factors + k * cell, previous.factors + k * cell, cell)
            out.has_axes = previous.has_axes
            copy(out.axes + k * cell, previous.axes + k * cell, cell * previous.has_axes)


@routine
def _maximise(objective: Objective, stats: Stats, previous: Mixture, out: Mixture) -> int:
    form, scratch, weight = objective.form, objective.scratch, total(stats.counts, stats.size)
    counts, size, scatters = scratch.counts, matrices(form, stats.size), stats.scatters
    out.size, out.is_estimate, out.has_axes, out.held = stats.size, 1, 0, math.inf
    for k in range(stats.size):
        counts[k] = max(stats.counts[k], LEAST_SHARE * weight)
        out.weights[k] = counts[k] / weight
        out.log_weights[k] = math.log(out.weights[k])
    copy(out.means, stats.means, stats.size * form.d)
    if form.is_shared:
        counts[0] = weight
    is_completed = objective.clamps and complete(objective, stats)
    if is_completed:
        scatters = scratch.scatters
    if previous.size and not objective.floor[0]:
        # Unregularised, a component on one row shrinks step by step, and not at once to zero.
        copy(scratch.scatters, scatters, size * form.cell)
        scatters = scratch.scatters
        for k in range(size):
            at = k * form.cell
            add(scatters + at, previous.covariances + at, counts[k] * _MEMORY, form.cell)
    use_floor(objective, 1)
    if objective.constrain:
        _regularise(objective, scatters, out)
        use_floor(objective, 0)
        call(objective.constrain, objective, previous, out)
        scatters, counts = scratch.regularised, scratch.ones
    if not factorise(objective, scatters, counts, size, out.covariances, out.factors):
        return 0
    if not objective.constrain:
        out.held = scratch.update.held[largest(scratch.update.held, size)]
    if is_completed:
        out.held = math.inf
    if previous.size and previous.is_estimate and objective.is_monotone and objective.floor[0]:  # noqa: SIM102
        if out.held > _HARMLESS:
            _keep_no_worse(objective, stats, previous, out)
    return 1


@routine
def estimate(objective: Objective, stats: Stats, previous: Mixture, out: Mixture) -> int:
    """Whether every covariance is positive definite. `previous` has size zero if there is none."""
    if not objective.knowledge:
        return _maximise(objective, stats, previous, out)
    knowledge = Knowledge(objective.knowledge)
    call(knowledge.before, objective, stats)
    is_definite = _maximise(objective, knowledge.stats, previous, out)
    call(knowledge.after, objective, stats, out)
    return is_definite


@fields
class Request(Record):
    objective: Objective
    stats: Stats
    previous: Mixture
    out: Mixture
    is_definite: int


@routine_kernel
def estimate_once(job: Request) -> None:
    job.is_definite = estimate(job.objective, job.stats, job.previous, job.out)


@routine_kernel
def complete_once(job: Request) -> None:
    """In place."""
    objective, stats = job.objective, job.stats
    if complete(objective, stats):
        elements = matrices(objective.form, stats.size) * objective.form.cell
        copy(stats.scatters, objective.scratch.scatters, elements)
