"""The search for a start: short runs of EM from several starts, and then moves from the best.

Beside each heuristic stands the family of the quality benchmark that gets worse without it.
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
from .partitions import INVARIANT, N_VIEWS, STANDARDISED, Partitioner, agreement, partition
from .regularisation import ObjectiveRecord, Scratch, n_parameters
from .repair import Repair, split_and_merge
from .scales import Columns
from .sizes import Sizes

_TRIAL_STEPS = 6  # with 3, plateau gets worse
_MOST_MOVES = 8  # grid needs more than one, and uneven at least one
CLOSE_NATS = 5.0  # a sample cannot tell such maxima apart, so all the rows must: plateau
_SAME = 0.9  # partitions that agree this well are of one maximum
_TEMPERING_TOLERANCE = 1e-3  # per row: scikit-learn's
# See `_temper`, which wine needs.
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
    adjusted: float  # the mean log-likelihood less its optimism; minus infinity if there is none
    is_at_rest: int  # EM converged at once
    is_first: int
    agreement: float  # with the first


class Search(Record):
    team: Team = shared()
    rows: RowsRecord = shared()
    columns: Columns = shared()
    random: Random = part()
    size: int = constant("K")
    given: list[StatsRecord]  # to start from
    n_given: int
    given_layout: LayoutRecord
    n_views: int = constant(N_VIEWS)  # in which k-means looks for further starts
    n_moves: int = constant(_MOST_MOVES)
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


@routine
def _observations(job: Search) -> float:
    return job.rows.weight / job.columns.repeats


@routine
def _tolerance(job: Search) -> float:
    """Per row."""
    return max(tolerance(_observations(job), n_parameters(job.objective, job.size)), _FINEST)


@routine
def _try(job: Search) -> None:
    """Make a short run from the trial's start, and rank where it ends."""
    run, trial, layout = job.run, job.trial, job.objective.layout
    trial.is_first = 0
    trial.adjusted = -math.inf
    if not start_from(run, trial.start):
        return
    restart(run, 1, _tolerance(job), _TRIAL_STEPS)
    iterate(run)
    if run.status == CONVERGED or run.status == EXHAUSTED:
        copy_mixture(layout, trial.mixture, run.mixture)
        copy_stats(layout, trial.stats, run.kept_stats)
        if job.ranking.is_sample:
            label_rows(job.top_two, run.mixture, job.ranking)
        optimism = total_optimism(job.ranking, run.mixture, run.kept_stats)
        trial.adjusted = run.last_bound - optimism / job.rows.weight
        trial.is_at_rest = run.status == CONVERGED and run.n_iter <= _CLEAN_STEPS


@routine
def _temper(job: Search) -> None:
    """Move the trial's start by some steps in which the components share their correlations. A
    covariance of its own would hold on to the rows that k-means gave it."""
    objective, run = job.objective, job.run
    plentiful = objective.plentiful
    objective.plentiful = math.inf
    objective.from_pooled = _TEMPERING * _observations(job)
    if start_from(run, job.trial.start):
        restart(run, 1, _TEMPERING_TOLERANCE, _TEMPERED_STEPS)
        iterate(run)
        if run.n_iter:
            copy_stats(objective.layout, job.trial.start, run.kept_stats)
    objective.plentiful = plentiful
    objective.from_pooled = objective.layout.d


@routine
def _label(job: Search, candidate: CandidateRecord, place: int) -> Integers:
    n = job.rows.n
    label_rows(job.top_two, candidate.mixture, job.ranking)
    for i in range(n):
        job.labels[place * n + i] = job.top_two.pairs[i] // job.size
    return job.labels + place * n


@routine
def _challenge(job: Search) -> int:
    """Returns whether the trial has taken the lead, by more than the runs can tell."""
    wins = job.trial.adjusted > job.best.adjusted + 2 * _tolerance(job)  # one for each run
    if wins:
        if job.best.is_first:
            _label(job, job.best, 0)
        job.best, job.trial = job.trial, job.best
    loser = job.trial
    is_close = (job.best.adjusted - loser.adjusted) * _observations(job) < CLOSE_NATS
    if not (job.ranking.is_sample and is_close and loser.adjusted > job.rival.adjusted):
        return wins
    labels = _label(job, job.best, 1)
    if agreement(job.partitioner, labels, _label(job, loser, 2), job.size) < _SAME:
        job.rival, job.trial = loser, job.rival
    return wins


@routine
def _is_clean(job: Search, best: CandidateRecord) -> int:
    """Whether, after its trial, a candidate's clusters are so plain that nothing can beat them.

    EM moved no row, so none is cut in two. None holds a gap either: it would be wider than a
    column's scale, which leaves gaps out, and larger than the rest.
    """
    objective, layout, mixture = job.objective, job.objective.layout, best.mixture
    is_quick = best.is_at_rest and mixture.floored < _CLEAN_FLOORED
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
def _move(job: Search) -> int:
    """Split and merge the leader's components. Return whether that gave a new leader."""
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
def _reorder(job: Search, stats: StatsRecord) -> None:
    layout, spare = job.objective.layout, job.run.stats
    copy_stats(layout, spare, stats)
    for k in range(job.size):
        copy_component(layout, stats, k, spare, job.places[k])


@routine
def _renumber(job: Search, candidate: CandidateRecord) -> None:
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
def _enter(job: Search) -> int:
    """Let the trial's start compete. Return whether its clusters are too plain to be beaten."""
    _try(job)
    if job.best.adjusted > -math.inf:
        return _challenge(job) and _is_clean(job, job.best)
    job.best, job.trial = job.trial, job.best
    job.best.is_first = 1
    copy_stats(job.objective.layout, job.first_start, job.best.start)
    return job.best.adjusted > -math.inf and _is_clean(job, job.best)


@routine
def _try_starts(job: Search) -> int:
    """Try k-means in each view, and then the given starts. Return whether one was clean."""
    layout = job.objective.layout
    is_crowded = n_parameters(job.objective, job.size) > _CROWDED * _observations(job)
    for view in range(job.n_views):
        if partition(job.partitioner, view, job.size, layout, job.trial.start):
            if STANDARDISED <= view <= INVARIANT and is_crowded and layout.is_square:
                _temper(job)
            if _enter(job):
                return 1
    for i in range(job.n_given):
        narrow_stats(layout, job.trial.start, job.given_layout, job.given[i])
        _enter(job)
    return 0


@routine
def _make_moves(job: Search) -> None:
    """Move components while that helps. Each move puts at least one of them right."""
    misplaced = job.size if job.best.mixture.noise else job.size - 1
    job.repair.seeks_clump = 1
    for _ in range(min(job.n_moves, misplaced)):
        if not _move(job):
            break


@Kernel
def search(job: Search) -> None:
    """Leave the best start in `job.best`, numbered as the first start's clusters are."""
    job.best.adjusted = job.rival.adjusted = -math.inf
    job.best.is_first = 0
    is_clean = _try_starts(job)
    if job.best.adjusted == -math.inf:
        return
    if job.repair and not is_clean:
        _make_moves(job)
    if not job.best.is_first:
        _renumber(job, job.best)
    if job.rival.adjusted > -math.inf:
        if job.best.is_first:
            _label(job, job.best, 0)
        _renumber(job, job.rival)
