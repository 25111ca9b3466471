"""Many small data sets, each fitted whole by one worker on a workspace of its own.

A worker calls the kernels that Python calls for a single fit, in the same order, so it gets the
same answer without Python's cost for each set.
"""

import math

from ..compiler import Doubles, Integers, Kernel, Record, call, routine
from ..compiler.workspace import array, constant, part, parts, shared
from ..passes.tiles import RowsRecord, Sweep, copy_rows
from ..threads.team import Team
from ..vectors import copy, total
from .accumulation import take_pass
from .collapse import find_collapsed
from .iteration import CONVERGED, EXHAUSTED, FROM_STATS, SCORE, restart, take_step, tolerance
from .lloyd import n_uniforms, reseed
from .merges import label_rows
from .model import LayoutRecord, MixtureRecord, StatsRecord, matrices
from .optimism import rank_once
from .regularisation import ObjectiveRecord, Scratch, n_parameters
from .scales import Columns, Measurement, is_in_range, measure
from .search import Search, search

STATUSES = "converged", "not converged", "empty", "too small", "constant", "failed"
IS_CONVERGED, NOT_CONVERGED, EMPTY, TOO_SMALL, CONSTANT, FAILED = range(6)
CROWDED = len(STATUSES)  # so far: the set needs the search on principal axes, which Python drives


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
    columns: Columns = part()
    scratch: Scratch = part("doubled")
    measurement: Measurement = part()
    spare: Doubles = array("d", 2, "n", is_zeroed=False)  # for that
    search: Search = part()
    objective: ObjectiveRecord = part()  # the user's


class Batch(Record):
    """Sets of one size class."""

    team: Team = shared()
    stack: Stack
    sets: Integers  # the number of each item
    ordered: Doubles  # (items, d, pitch): see `Measurement`
    pitch: int
    fitters: list[Fitter] = parts("workers", "alone")
    measure: int = constant(lambda s: measure.address())  # kernels that a plain fit has compiled
    search: int = constant(lambda s: search.address())
    take_step: int = constant(lambda s: take_step.address())
    rank: int = constant(lambda s: rank_once.address())
    find_collapsed: int = constant(lambda s: find_collapsed.address())
    labels_rows: int  # for ICL
    reg_covar: float  # unless the objective clamps
    max_iter: int
    crowded_below: float  # complete observations
    uniforms: Doubles
    # For each of the m sets.
    statuses: Integers
    optimisms: Doubles
    n_iter: Integers
    log_likelihoods: Doubles
    labelled_likelihoods: Doubles  # of the rows with their likeliest components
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
def _measure(job: Batch, fitter: Fitter, item: int) -> int:
    """Measure a set, and choose its floor. Return whether float64 holds its variances."""
    columns, objective = fitter.columns, fitter.objective
    d, width = objective.layout.d, objective.layout.width
    fitter.measurement.ordered = job.ordered + item * d * job.pitch
    fitter.measurement.spare = fitter.spare
    fitter.measurement.pitch = job.pitch
    call(job.measure, fitter.measurement)
    floors = columns.floors if width == d else columns.round_floor
    for j in range(width):
        objective.floor[j] = floors[j] if objective.clamps else job.reg_covar
        fitter.search.objective.floor[j] = max(floors[j], objective.floor[j])
    if fitter.search.repair:
        copy(fitter.search.repair.objective.floor, fitter.search.objective.floor, width)
    for j in range(d):
        if not is_in_range(columns.scales[j]):
            return 0
    return 1


@routine
def _fit(job: Batch, fitter: Fitter) -> int:
    """Search, and converge in the search's own run. Return whether there is a fit."""
    found, run = fitter.search, fitter.search.run
    found.random.given = job.uniforms
    reseed(found.random, n_uniforms(found.size))
    run.objective = found.objective
    found.recorded = fitter.rows
    call(job.search, found)
    if found.best.adjusted == -math.inf:
        return 0
    run.objective = fitter.objective
    run.given_stats = found.best.stats
    copy_rows(found.rows, fitter.rows)
    observations = fitter.rows.weight / fitter.columns.repeats
    restart(run, 1, tolerance(observations, n_parameters(run.objective, found.size)), job.max_iter)
    call(job.take_step, run, FROM_STATS)
    return run.status == CONVERGED or run.status == EXHAUSTED


@routine
def _review(job: Batch, fitter: Fitter, i: int) -> None:
    """Record all that the criteria need."""
    found, run = fitter.search, fitter.search.run
    job.statuses[i] = IS_CONVERGED if run.status == CONVERGED else NOT_CONVERGED
    job.n_iter[i] = run.n_iter
    call(job.take_step, run, SCORE)
    job.log_likelihoods[i] = run.stats.log_likelihood
    if job.labels_rows:
        label_rows(found.top_two, run.mixture, found.ranking)
        job.labelled_likelihoods[i] = found.top_two.sweep.log_likelihood
    call(job.rank, found.ranking, run.mixture, run.kept_stats)
    job.optimisms[i] = max(found.ranking.optimism, 0.0)
    call(job.find_collapsed, fitter.objective, run.mixture, run.kept_stats)


@routine
def _store(stack: Stack, i: int, fitter: Fitter) -> None:
    mixture, layout, out = fitter.search.run.mixture, fitter.objective.layout, stack.mixtures
    size, first = mixture.size, i * stack.room
    elements = matrices(layout, size) * layout.cell
    stack.sizes[i] = size
    copy(out.weights + first, mixture.weights, size)
    copy(out.log_weights + first, mixture.log_weights, size)
    copy(out.shrinkage + first, mixture.shrinkage, size)
    copy(out.means + first * layout.d, mixture.means, size * layout.d)
    copy(out.covariances + i * elements, mixture.covariances, elements)
    copy(out.factors + i * elements, mixture.factors, elements)
    for k in range(size):
        stack.collapsed[first + k] = fitter.scratch.is_collapsed[k]


@Kernel
def fit_set(job: Batch, item: int, worker: int) -> None:
    fitter, i = job.fitters[worker], job.sets[item]
    layout = fitter.objective.layout
    job.team.is_busy = 1
    job.statuses[i] = FAILED
    _select_rows(fitter.rows, job.stack, i, layout.d)
    if not _measure(job, fitter, item):
        return
    if fitter.rows.weight * fitter.columns.information < job.crowded_below:
        job.statuses[i] = CROWDED
    elif _fit(job, fitter):
        _review(job, fitter, i)
        _store(job.stack, i, fitter)
        copy(job.floors + i * layout.d, fitter.objective.floor, layout.width)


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
