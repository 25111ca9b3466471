"""The automatic start: a few candidates, the best of them repaired.

Beside each heuristic stands the family of the quality benchmark that gets worse without it, with
its mean gap in nats to the best known fit.
"""

import math

from ..compiler import Integers, Kernel, Record, routine
from ..compiler.workspace import array, constant, part, shared
from ..passes.tiles import RowsRecord
from ..threads.team import Team
from ..vectors import largest
from .accumulation import accumulate
from .algebra import log_det
from .iteration import CONVERGED, EXHAUSTED, Run, iterate, restart, start_from, tolerance
from .lloyd import Random
from .merges import TopTwo, label_rows
from .model import (
    LayoutRecord,
    MixtureRecord,
    StatsRecord,
    copy_component,
    copy_mixture,
    copy_stats,
    narrow_stats,
)
from .optimism import Ranking, total_optimism
from .partitions import INVARIANT, N_VIEWS, SAME, STANDARDISED, Partitioner, agreement, partition
from .regularisation import ObjectiveRecord, Scratch, n_parameters
from .repair import Repair, split_and_merge
from .scales import ColumnsRecord
from .sizes import Sizes

TRIAL_STEPS = 6  # with 3, plateau doubles
SETTLING_STEPS = 20  # for a leader, before it is compared: without, units_tied goes from 2.5 to 6.3
MOST_REPAIRS = 8  # with 1, grid goes from 0 to 3.4; with none, uneven goes from 0 to 221
CLOSE_NATS = 5.0  # on a sample. Without the play-off on all rows, plateau goes from 0 to 1.8
SETTLING_TOLERANCE = 1e-3  # per row: scikit-learn's
# Without `_temper`, wine goes from 0 to 32; with 6 steps, to 2.
_TEMPERING, _TEMPERED_STEPS = 10, 10  # the first is times all the rows, borrowed
_CROWDED = 0.1  # parameters for each row. With fewer, rows move untempered, in two thirds the time
_FINEST = 1e-4  # per row: a sample's noise, on a model of ten parameters
# See `_is_clean`. Without it, separated clusters take 1.5 times as long at 600 x 5, twice at
# 20,000 x 32, 4 times at 20,000 x 128, and 3 times in `fit_many`.
_CLEAN_STEPS = 3  # in which EM converges
_CLEAN_FLOORED = 0.1  # directions, that the floor may hold up
_CLEAN_ROWS = 3  # times the rows that a covariance needs
_CLEAN_SPREAD = 1.3  # times a column's scale
_CLEAN_VOLUMES, _CLEAN_SDS = 1.5, 4  # between log determinants: at most, and in sd of chance
_MATCHED_PAIRS = 3  # for each component, that renumbering looks at: the rest share few rows
_MOST_REPAIRED_ELEMENTS = 1 << 22  # of all covariances: a repair holds twenty copies


def _grown(sizes: Sizes) -> Sizes | None:
    """Of the repair, if there is room for one."""
    has_room = math.prod(sizes.matrices) <= _MOST_REPAIRED_ELEMENTS
    return sizes.doubled.unconstrained if has_room else None


class CandidateRecord(Record):
    start: StatsRecord = part()
    mixture: MixtureRecord = part()
    stats: StatsRecord = part()
    bound: float
    adjusted: float  # the same, less its optimism; minus infinity if there is no such candidate
    n_iter: int
    converged: int
    is_first: int
    agreement: float  # with the first


class RaceRecord(Record):
    team: Team = shared()
    rows: RowsRecord = shared()
    columns: ColumnsRecord = shared()
    random: Random = part()
    size: int = constant("K")
    given: list[StatsRecord]  # to start from
    n_given: int
    given_layout: LayoutRecord
    # The schedule.
    n_views: int = constant(N_VIEWS)
    trial_steps: int = constant(TRIAL_STEPS)
    settling_steps: int = constant(SETTLING_STEPS)
    repairs: int = constant(MOST_REPAIRS)
    final_steps: int
    final_tol: float
    scratch: Scratch = shared("doubled")
    objective: ObjectiveRecord = part()
    run: Run = part()
    ranking: Ranking = part()
    top_two: TopTwo = part(lambda s: _grown(s) or s.unconstrained)
    partitioner: Partitioner = part()
    repair: Repair = part(_grown)
    best: CandidateRecord = part()
    trial: CandidateRecord = part()
    rival: CandidateRecord = part()  # another maximum, that a sample cannot tell from the best
    first_start: StatsRecord = part()
    labels: Integers = array(3, "n")  # the first candidate's, and any two
    places: Integers = array("K")
    is_placed: Integers = array("K")
    is_new: int  # the partition that was asked for


@routine
def _tolerance(job: RaceRecord) -> float:
    """Per row."""
    size = max(job.rows.weight, job.rows.n)
    return max(tolerance(size, n_parameters(job.objective, job.size)), _FINEST)


@routine
def _run(job: RaceRecord, candidate: CandidateRecord, steps: int, tol: float) -> None:
    """From `job.run.mixture`."""
    run = job.run
    layout = job.objective.layout
    candidate.adjusted = -math.inf
    restart(run, 1, tol, steps)
    iterate(run)
    if run.status == CONVERGED or run.status == EXHAUSTED:
        copy_mixture(layout, candidate.mixture, run.mixture)
        copy_stats(layout, candidate.stats, run.kept_stats)
        if job.ranking.is_sample:
            label_rows(job.top_two, run.mixture, job.ranking)
        nats = total_optimism(job.ranking, run.mixture, run.kept_stats)
        candidate.bound = run.last_bound
        candidate.adjusted = run.last_bound - nats / job.rows.weight
        candidate.n_iter = run.n_iter
        candidate.converged = run.status == CONVERGED


@routine
def _temper(job: RaceRecord) -> None:
    """Move the trial's start by some steps in which the components share their correlations. A
    covariance of its own would hold on to the rows that k-means gave it."""
    objective, run = job.objective, job.run
    plentiful = objective.plentiful
    objective.plentiful = math.inf
    objective.from_pooled = _TEMPERING * job.rows.weight
    if start_from(run, job.trial.start):
        restart(run, 1, SETTLING_TOLERANCE, _TEMPERED_STEPS)
        iterate(run)
        if run.n_iter:
            copy_stats(objective.layout, job.trial.start, run.kept_stats)
    objective.plentiful = plentiful
    objective.from_pooled = objective.layout.d


@routine
def _try(job: RaceRecord) -> None:
    job.trial.is_first, job.trial.adjusted = 0, -math.inf
    if start_from(job.run, job.trial.start):
        _run(job, job.trial, job.trial_steps, _tolerance(job))


@routine
def _go_on(job: RaceRecord, candidate: CandidateRecord, steps: int, tol: float) -> None:
    if steps and not candidate.converged and candidate.adjusted > -math.inf:
        copy_mixture(job.objective.layout, job.run.mixture, candidate.mixture)
        _run(job, candidate, steps, tol)


@routine
def _label(job: RaceRecord, candidate: CandidateRecord, place: int) -> Integers:
    n = job.rows.n
    label_rows(job.top_two, candidate.mixture, job.ranking)
    for i in range(n):
        job.labels[place * n + i] = job.top_two.pairs[i] // job.size
    return job.labels + place * n


@routine
def _challenge(job: RaceRecord) -> int:
    """Returns whether the trial has taken the lead, by more than the runs can tell."""
    wins = job.trial.adjusted > job.best.adjusted + 2 * _tolerance(job)  # one for each run
    if wins:
        if job.best.is_first:
            _label(job, job.best, 0)
        job.best, job.trial = job.trial, job.best
    loser = job.trial
    is_close = (job.best.adjusted - loser.adjusted) * job.rows.weight < CLOSE_NATS
    if not (job.ranking.is_sample and is_close and loser.adjusted > job.rival.adjusted):
        return wins
    if agreement(job.partitioner, _label(job, job.best, 1), _label(job, loser, 2), job.size) < SAME:
        job.rival, job.trial = loser, job.rival
    return wins


@routine
def _is_clean(job: RaceRecord, best: CandidateRecord) -> int:
    """Whether, after its trial, a candidate's clusters are so plain that nothing can beat them.

    EM moved no row, so none is cut in two. None holds a gap either: it would be wider than a
    column's scale, which leaves gaps out, and larger than the rest.
    """
    objective, layout, mixture = job.objective, job.objective.layout, best.mixture
    is_quick = best.converged and best.n_iter <= _CLEAN_STEPS and mixture.floored < _CLEAN_FLOORED
    if not is_quick or layout.is_shared or objective.constrain:
        return 0
    least = fewest = math.inf
    most = -math.inf
    for k in range(job.size):
        volume = log_det(layout, mixture.factors + k * layout.cell)
        least = min(least, volume)
        most = max(most, volume)
        fewest = min(fewest, best.stats.counts[k] / job.columns.repeats)
        for j in range(layout.d):
            spread = math.sqrt(mixture.covariances[k * layout.cell + j * layout.column_step])
            if spread > _CLEAN_SPREAD * job.columns.scales[j]:
                return 0
    chance = _CLEAN_SDS * math.sqrt(2 * layout.d / fewest)
    return fewest >= _CLEAN_ROWS * objective.rows_needed and most - least < _CLEAN_VOLUMES + chance


@routine
def _repair(job: RaceRecord) -> int:
    """Returns whether that gave a new leader."""
    repair, best, layout = job.repair, job.best, job.objective.layout
    own = repair.objective.layout
    if layout.is_shared:
        accumulate(job.run.estep, best.mixture, own, repair.halves)
    else:
        copy_stats(layout, repair.halves, best.stats)
    label_rows(job.top_two, best.mixture, job.ranking)
    if not job.ranking.is_sample:
        total_optimism(job.ranking, best.mixture, best.stats)  # it counts the rows
    if not split_and_merge(repair, layout, best.mixture, job.ranking.rows):
        return 0
    narrow_stats(layout, job.trial.start, own, repair.halves)
    _try(job)
    return _challenge(job)


@routine
def _reorder(job: RaceRecord, stats: StatsRecord) -> None:
    layout, spare = job.objective.layout, job.run.stats
    copy_stats(layout, spare, stats)
    for k in range(job.size):
        copy_component(layout, stats, k, spare, job.places[k])


@routine
def _renumber(job: RaceRecord, candidate: CandidateRecord) -> None:
    """Its statistics, as the components of the first candidate that share most rows with them."""
    table = job.partitioner.overlaps
    size = job.size
    places = job.places
    is_placed = job.is_placed
    candidate.agreement = agreement(job.partitioner, job.labels, _label(job, candidate, 1), size)
    for k in range(size):
        places[k], is_placed[k] = -1, 0
    for _ in range(min(table.size, _MATCHED_PAIRS * size)):
        at = largest(table.weights, table.size)
        theirs = table.keys[at] // size
        ours = table.keys[at] % size
        table.weights[at] = -1.0
        if places[theirs] < 0 and not is_placed[ours]:
            places[theirs], is_placed[ours] = ours, 1
    for k in range(size):
        if places[k] < 0:
            ours = 0
            while is_placed[ours]:
                ours += 1
            places[k], is_placed[ours] = ours, 1
    _reorder(job, candidate.start)
    _reorder(job, candidate.stats)


@routine
def race(job: RaceRecord) -> None:
    layout, is_clean = job.objective.layout, 0
    is_crowded = layout.is_square and n_parameters(job.objective, job.size) > _CROWDED * job.rows.n
    job.best.adjusted = job.rival.adjusted = -math.inf
    for i in range(job.n_given + job.n_views):
        if i < job.n_given:
            narrow_stats(layout, job.trial.start, job.given_layout, job.given[i])
        elif not partition(job.partitioner, i - job.n_given, job.size, layout, job.trial.start):
            continue
        if STANDARDISED <= i - job.n_given <= INVARIANT and is_crowded:
            _temper(job)
        _try(job)
        is_clean = (
            job.n_views and job.trial.adjusted > job.best.adjusted and _is_clean(job, job.trial)
        )
        if job.best.adjusted == -math.inf:
            job.best, job.trial = job.trial, job.best
            job.best.is_first = 1
            copy_stats(layout, job.first_start, job.best.start)
            _go_on(job, job.best, job.settling_steps, SETTLING_TOLERANCE)
        else:
            if job.trial.adjusted > job.best.adjusted:
                _go_on(job, job.trial, job.settling_steps, SETTLING_TOLERANCE)
            is_clean = _challenge(job) and is_clean
        if is_clean:
            break
    if job.best.adjusted == -math.inf:
        return
    misplaced = job.size if job.best.mixture.noise else job.size - 1  # at most
    if job.repair and not is_clean:
        job.repair.seeks_clump = 1
        for _ in range(min(job.repairs, misplaced)):
            if not _repair(job):
                break
    _go_on(job, job.best, job.final_steps, job.final_tol)
    if job.n_views and job.rival.adjusted > -math.inf and job.best.is_first:
        _label(job, job.best, 0)
    if job.n_views and not job.best.is_first:
        _renumber(job, job.best)
    if job.n_views and job.rival.adjusted > -math.inf:
        _renumber(job, job.rival)


RACE = N_VIEWS


@Kernel
def search(job: RaceRecord, task: int) -> None:
    """Run the race; or find the partition in one view, as the trial's start."""
    if task == RACE:
        race(job)
    else:
        job.is_new = partition(
            job.partitioner, task, job.size, job.objective.layout, job.trial.start
        )
