"""Many data sets, each fitted whole by one worker on a workspace of its own."""

import math

from ..compiler import Doubles, Integers, Kernel, Record, call, routine
from ..compiler.workspace import constant, part, parts, shared
from ..passes.tiles import RowsRecord, Sweep
from ..threads.team import Team
from ..vectors import copy, total
from .accumulation import take_pass
from .candidates import RACE, RaceRecord, search
from .collapse import find_collapsed
from .criteria import ICL, criterion, has_rows, penalty
from .iteration import CONVERGED, EXHAUSTED, FROM_STATS, SCORE, restart, take_step, tolerance
from .lloyd import n_uniforms, reseed
from .merges import label_rows
from .model import LayoutRecord, MixtureRecord, StatsRecord, matrices
from .optimism import rank_once
from .regularisation import ObjectiveRecord, Scratch, n_parameters
from .scales import ColumnsRecord, Measurement, is_in_range, least_floor, measure
from .shrinkage import heavy_rows

STATUSES = "converged", "not converged", "empty", "too small", "constant", "failed"
_CONVERGED, _NOT_CONVERGED, EMPTY, _TOO_SMALL, _CONSTANT, _FAILED = range(6)


class Stack(Record):
    """The m sets' rows, one set after another; and their fits, with room for K components."""

    X: Doubles
    weights: Doubles
    weighted: int
    starts: Integers  # (m + 1,)
    room: int  # K
    sizes: Integers  # (m,): components, or zero
    mixtures: MixtureRecord  # whose arrays have a first axis of m
    collapsed: Integers  # (m, K)


class Fitter(Record):
    """A worker's own."""

    rows: RowsRecord = part()
    columns: ColumnsRecord = part()
    scratch: Scratch = part("doubled")
    measurement: Measurement = part()
    race: RaceRecord = part()
    objective: ObjectiveRecord = part()  # the user's


class Batch(Record):
    """Sets of one size class."""

    team: Team = shared()
    stack: Stack
    sets: Integers  # the number of each item
    ordered: Doubles  # (items, d, pitch): see `Measurement`
    pitch: int = constant("n")
    fitters: list[Fitter] = parts("workers", "alone")
    measure: int = constant(lambda s: measure.address())  # kernels that a plain fit has compiled
    search: int = constant(lambda s: search.address())
    take_step: int = constant(lambda s: take_step.address())
    rank: int = constant(lambda s: rank_once.address())
    find_collapsed: int = constant(lambda s: find_collapsed.address())
    sizes: Integers
    n_sizes: int
    criterion: int
    reg_covar: float  # unless the objective clamps
    max_iter: int
    uniforms: Doubles
    # For each of the m sets.
    observed: Doubles  # see `Survey`
    heaviest: Doubles
    statuses: Integers
    optimisms: Doubles  # that the criteria count
    n_iter: Integers
    log_likelihoods: Doubles
    criteria: Doubles  # (m, n_sizes)
    floors: Doubles  # (m, d)


@routine
def _select_rows(rows: RowsRecord, stack: Stack, i: int, d: int) -> None:
    first = stack.starts[i]
    rows.X = stack.X + first * d
    rows.n = stack.starts[i + 1] - first
    rows.row_stride = d
    rows.column_stride = 1
    rows.weights, rows.weighted = stack.weights + first, stack.weighted
    rows.weight = total(rows.weights, rows.n) if stack.weighted else float(rows.n)


@routine
def _status_of(columns: ColumnsRecord, d: int) -> int:
    """Before any fit: too small, if nothing else is wrong."""
    for j in range(d):
        if columns.middles[j] != columns.middles[j]:
            return EMPTY
        if not is_in_range(columns.scales[j]):
            return _FAILED
    return _TOO_SMALL if total(columns.scales, d) else _CONSTANT


@routine
def _set_regulariser(job: Batch, fitter: Fitter, i: int) -> None:
    columns, objective, race = fitter.columns, fitter.objective, fitter.race
    d, width = objective.layout.d, objective.layout.width
    for j in range(width):
        floor = columns.floors[j] if width == d else least_floor(columns.scales, columns.floors, d)
        objective.floor[j] = floor if objective.clamps else job.reg_covar
        race.objective.floor[j] = max(floor, objective.floor[j])
    objective.information = race.objective.information = job.observed[i] / columns.repeats
    objective.heavy = heavy_rows(job.heaviest[i], columns.repeats, columns.is_grid)
    race.objective.heavy = objective.heavy
    if race.repair:
        copy(race.repair.objective.floor, race.objective.floor, width)
        race.repair.objective.information = objective.information
        race.repair.objective.heavy = objective.heavy


@routine
def _fit(job: Batch, fitter: Fitter, size: int) -> int:
    """A default fit, into the race's run. Returns whether there is one."""
    race, rows = fitter.race, fitter.rows
    run, searched = race.run, race.objective
    race.size = size
    race.random.given = job.uniforms
    reseed(race.random, n_uniforms(size))
    call(job.search, race, RACE)
    if race.best.adjusted == -math.inf:
        return 0
    run.objective = fitter.objective
    run.given_stats = race.best.stats
    restart(run, 1, tolerance(max(rows.weight, rows.n), n_parameters(searched, size)), job.max_iter)
    call(job.take_step, run, FROM_STATS)
    run.objective = searched
    return run.status == CONVERGED or run.status == EXHAUSTED


@routine
def _labelled_likelihood(race: RaceRecord) -> float:
    label_rows(race.top_two, race.run.mixture, race.ranking)
    return race.top_two.sweep.log_likelihood


@routine
def _has_collapsed(job: Batch, fitter: Fitter) -> int:
    run, marks = fitter.race.run, fitter.scratch.is_collapsed
    call(job.find_collapsed, fitter.objective, run.mixture, run.kept_stats)
    found = 0
    for k in range(run.mixture.size):
        found = found or marks[k]
    return found


@routine
def _store(stack: Stack, i: int, fitter: Fitter) -> None:
    """The run's mixture, in the order of the means' first coordinate."""
    mixture = fitter.race.run.mixture
    layout = fitter.objective.layout
    out = stack.mixtures
    d = layout.d
    cell = layout.cell
    stack.sizes[i] = mixture.size
    for k in range(mixture.size):
        place, own = i * stack.room, mixture.means[k * d]
        for other in range(mixture.size):
            theirs = mixture.means[other * d]
            if theirs < own or (theirs == own and other < k):
                place += 1
        out.weights[place], out.log_weights[place] = mixture.weights[k], mixture.log_weights[k]
        out.shrinkage[place] = mixture.shrinkage[k if layout.stride else 0]
        stack.collapsed[place] = fitter.scratch.is_collapsed[k]
        copy(out.means + place * d, mixture.means + k * d, d)
        at = i * matrices(layout, stack.room) * cell + (place - i * stack.room) * layout.stride
        source = k * layout.stride
        copy(out.covariances + at, mixture.covariances + source, cell)
        copy(out.factors + at, mixture.factors + source, cell)


@Kernel
def fit_set(job: Batch, item: int, worker: int) -> None:
    """Each size in turn, ranked as `select` ranks its cells."""
    fitter, i = job.fitters[worker], job.sets[item]
    rows, race, objective = fitter.rows, fitter.race, fitter.objective
    run, d = race.run, objective.layout.d
    best = math.inf
    job.team.is_busy = 1
    _select_rows(rows, job.stack, i, d)
    fitter.measurement.ordered = job.ordered + item * d * job.pitch
    fitter.measurement.pitch = job.pitch
    call(job.measure, fitter.measurement)
    observations = max(rows.weight, rows.n)
    job.statuses[i] = _status_of(fitter.columns, d) if observations >= 2 else _TOO_SMALL
    if job.statuses[i] != _TOO_SMALL or observations < 2:
        return
    _set_regulariser(job, fitter, i)
    copy(job.floors + i * d, objective.floor, objective.layout.width)
    for column in range(job.n_sizes):
        size = job.sizes[column]
        count = n_parameters(objective, size)
        if column and penalty(0.0, rows.weight, count, d) == math.inf:
            break
        if not has_rows(observations, size, d, objective.rows_needed, objective.layout.is_shared):
            break
        if not _fit(job, fitter, size):
            job.statuses[i] = job.statuses[i] if job.stack.sizes[i] else _FAILED
            continue
        call(job.take_step, run, SCORE)
        scored = _labelled_likelihood(race) if job.criterion == ICL else run.stats.log_likelihood
        value = criterion(job.criterion, scored, rows.weight, count)
        call(job.rank, race.ranking, run.mixture, run.kept_stats)
        optimism = max(race.ranking.optimism, 0.0)
        counted = optimism if _has_collapsed(job, fitter) and objective.clamps else 0.0
        job.criteria[i * job.n_sizes + column] = value + 2 * counted
        value += penalty(optimism, rows.weight, count, d)
        if value < best or not job.stack.sizes[i]:
            best = value
            job.log_likelihoods[i] = run.stats.log_likelihood
            job.optimisms[i] = counted
            job.n_iter[i] = run.n_iter
            job.statuses[i] = _CONVERGED if run.status == CONVERGED else _NOT_CONVERGED
            _store(job.stack, i, fitter)


class Labelling(Record):
    team: Team = shared()
    stack: Stack
    layout: LayoutRecord = part()
    sweeps: list[Sweep] = parts("workers", lambda s: s.alone.of_pass())
    mixtures: list[MixtureRecord] = parts("workers", lambda s: s._replace(K=0))  # views
    no_stats: StatsRecord
    sets: Integers
    labels: Integers  # for all the rows


@Kernel
def label_set(job: Labelling, item: int, worker: int) -> None:
    sweep = job.sweeps[worker]
    i = job.sets[item]
    job.team.is_busy = 1
    stack, layout, first = job.stack, job.layout, i * job.stack.room
    _select_rows(sweep.rows, stack, i, layout.d)
    mixture, every = job.mixtures[worker], stack.mixtures
    mixture.size = stack.sizes[i]
    mixture.log_weights = every.log_weights + first
    mixture.means = every.means + first * layout.d
    mixture.factors = every.factors + i * matrices(layout, stack.room) * layout.cell
    sweep.out.labels = job.labels + stack.starts[i]
    take_pass(sweep, mixture, job.no_stats)
