"""Many data sets, each fitted whole by one worker on a workspace of its own."""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles, Integers, Record, call, fields
from ..compiler.routines import routine
from ..passes.slabs import run_pass
from ..passes.tiles import Sweep
from ..threads.team import Team
from ..vectors import copy, total
from .accumulation import Rows, point_at, use_mixture
from .candidates import RACE, Race
from .iteration import CONVERGED, EXHAUSTED, SCORE, START, restart, tolerance
from .lloyd import n_uniforms
from .model import Form, Mixture, Stats
from .optimism import small_sample_penalty
from .regularisation import Objective, n_parameters
from .scales import LARGEST, SMALLEST, Measurement

STATUSES = "converged", "not converged", "empty", "too small", "constant", "failed"
_CONVERGED, _NOT_CONVERGED, EMPTY, _TOO_SMALL, _CONSTANT, _FAILED = range(6)
CRITERIA = "aic", "bic", "icl"
_AIC, _BIC, _ICL = range(3)


@fields
class Stack(Record):
    """The m sets' rows, one set after another; and their fits, with room for K components."""

    X: Doubles
    weights: Doubles
    weighted: int
    starts: Integers  # (m + 1,)
    room: int  # K
    sizes: Integers  # (m,): components, or zero
    mixtures: Mixture  # whose arrays have a first axis of m
    stats: Stats  # likewise


@fields
class Fitter(Record):
    """A worker's own."""

    measurement: Measurement
    race: Race
    objective: Objective  # the user's


@fields
class Batch(Record):
    """Sets of one size class."""

    team: Team
    stack: Stack
    sets: Integers  # the number of each item
    ordered: Doubles  # (items, d, pitch): see `Measurement`
    pitch: int
    fitters: Integers  # the address of each worker's
    measure: int  # kernels
    search: int
    take_step: int
    rank: int
    sizes: Integers
    n_sizes: int
    criterion: int
    reg_covar: float  # unless the objective clamps
    max_iter: int
    uniforms: Doubles
    # For each of the m sets.
    statuses: Integers
    n_iter: Integers
    log_likelihoods: Doubles
    criteria: Doubles  # (m, n_sizes)
    floors: Doubles  # (m, d)


@routine
def _select_rows(rows: Rows, stack: Stack, i: int, d: int) -> None:
    first = stack.starts[i]
    rows.X = stack.X + first * d
    rows.n = stack.starts[i + 1] - first
    rows.row_stride = d
    rows.column_stride = 1
    rows.weights, rows.weighted = stack.weights + first, stack.weighted
    rows.weight = total(rows.weights, rows.n) if stack.weighted else float(rows.n)


@routine
def _set_floors(job: Batch, fitter: Fitter) -> int:
    """As `regulariser.choose` and `ranking.searched` do. Returns the status so far."""
    columns = fitter.measurement.out
    objective = fitter.objective
    searched = fitter.race.run.objective
    status, least, is_round = _CONSTANT, math.inf, objective.form.width < objective.form.d
    for j in range(objective.form.d):
        if columns.middles[j] != columns.middles[j]:
            return EMPTY
        if columns.scales[j]:
            if not SMALLEST < columns.scales[j] < LARGEST:
                return _FAILED
            status, least = _TOO_SMALL, min(least, columns.floors[j])
    for j in range(objective.form.width):
        floor = least if is_round else columns.floors[j]
        objective.floor[j] = floor if objective.clamps else job.reg_covar
        searched.floor[j] = max(floor, objective.floor[j])
    return status


@routine
def _fit(job: Batch, fitter: Fitter, size: int) -> int:
    """A default fit, into the race's run. Returns whether there is one."""
    race, rows = fitter.race, fitter.measurement.rows
    run, random, searched = race.run, race.repair.random, race.run.objective
    random.given, random.n_given = job.uniforms, n_uniforms(size)
    race.size, random.used, random.state = size, 0, int(job.uniforms[0] * 9007199254740992.0)
    call(job.search, race, RACE)
    if race.best.earned == -math.inf:
        return 0
    run.objective, run.proposal = fitter.objective, race.best.stats
    restart(run, 1, tolerance(max(rows.weight, rows.n), n_parameters(searched, size)), job.max_iter)
    call(job.take_step, run, START)
    run.objective = searched
    return run.status == CONVERGED or run.status == EXHAUSTED


@routine
def _labelled_likelihood(race: Race) -> float:
    sweep = race.repair.top_two
    use_mixture(sweep, race.run.objective.form, race.run.mixture)
    run_pass(sweep, 0)
    return sweep.log_likelihood


@routine
def _store(stack: Stack, i: int, fitter: Fitter) -> None:
    """The run's mixture and statistics, in the order of the means' first coordinate."""
    mixture = fitter.race.run.mixture
    stats = fitter.race.run.kept_stats
    form = fitter.objective.form
    out, d, cell, stack.sizes[i] = stack.mixtures, form.d, form.cell, mixture.size
    for k in range(mixture.size):
        place, own = i * stack.room, mixture.means[k * d]
        for other in range(mixture.size):
            place += mixture.means[other * d] < own or (
                mixture.means[other * d] == own and other < k
            )
        out.weights[place], out.log_weights[place] = mixture.weights[k], mixture.log_weights[k]
        stack.stats.counts[place] = stats.counts[k]
        copy(out.means + place * d, mixture.means + k * d, d)
        at, source = (i if form.is_shared else place) * cell, 0 if form.is_shared else k * cell
        copy(out.covariances + at, mixture.covariances + source, cell)
        copy(out.factors + at, mixture.factors + source, cell)
        copy(stack.stats.scatters + at, stats.scatters + source, cell)


@routine_kernel
def fit_set(job: Batch, item: int, worker: int) -> None:
    """Each size in turn, ranked as `select` ranks its cells."""
    fitter, i, job.team.is_busy = Fitter(job.fitters[worker]), job.sets[item], 1
    measurement, race, objective, best = fitter.measurement, fitter.race, fitter.objective, math.inf
    rows, run, d = measurement.rows, race.run, objective.form.d
    _select_rows(rows, job.stack, i, d)
    measurement.ordered, measurement.pitch = job.ordered + item * d * job.pitch, job.pitch
    call(job.measure, measurement)
    job.statuses[i] = _set_floors(job, fitter) if max(rows.weight, rows.n) >= 2 else _TOO_SMALL
    copy(job.floors + i * d, objective.floor, d)
    for column in range(job.n_sizes * (job.statuses[i] == _TOO_SMALL)):
        size, count = job.sizes[column], n_parameters(objective, job.sizes[column])
        needed = size + d if objective.form.is_shared else size * max(objective.needed, 1)
        if max(rows.weight, rows.n) < max(needed, 2):
            break
        if not _fit(job, fitter, size):
            job.statuses[i] = job.statuses[i] if job.stack.sizes[i] else _FAILED
            continue
        call(job.take_step, run, SCORE)
        scored = _labelled_likelihood(race) if job.criterion == _ICL else run.stats.log_likelihood
        value = -2 * scored + count * (2.0 if job.criterion == _AIC else math.log(rows.weight))
        job.criteria[i * job.n_sizes + column] = value
        call(job.rank, race.ranking, run.mixture, run.kept_stats)
        value += 2 * max(race.ranking.unearned, 0.0) + small_sample_penalty(count, rows.weight, d)
        if value < best or not job.stack.sizes[i]:
            best = value
            job.log_likelihoods[i] = run.stats.log_likelihood
            job.n_iter[i] = run.n_iter
            job.statuses[i] = _CONVERGED if run.status == CONVERGED else _NOT_CONVERGED
            _store(job.stack, i, fitter)


@fields
class Labelling(Record):
    team: Team
    stack: Stack
    form: Form
    sweeps: Integers  # the address of each worker's
    rows: Integers  # likewise
    sets: Integers
    labels: Integers  # for all the rows


@routine_kernel
def label_set(job: Labelling, item: int, worker: int) -> None:
    sweep = Sweep(job.sweeps[worker])
    rows = Rows(job.rows[worker])
    i = job.sets[item]
    job.team.is_busy = 1
    stack, form, first = job.stack, job.form, i * job.stack.room
    _select_rows(rows, stack, i, form.d)
    point_at(sweep, rows)
    use_mixture(sweep, form, stack.mixtures)
    sweep.n_components, sweep.log_weights = stack.sizes[i], sweep.log_weights + first
    sweep.means = sweep.about = sweep.means + first * form.d
    sweep.factors += (i if form.is_shared else first) * form.cell
    sweep.labels = job.labels + stack.starts[i]
    run_pass(sweep, 0)
