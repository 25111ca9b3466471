"""The search for a start: short runs of EM from several starts, and then moves from the best.

Beside each heuristic stands the family of the quality benchmark that gets worse without it.
"""

import math

from ..compiler import Doubles, Integers, Kernel, Record, routine
from ..compiler.workspace import array, constant, part, shared
from ..passes import responsibilities
from ..passes.plan import PassSizes
from ..passes.tiles import RowsRecord, Sweep, copy_rows
from ..threads.team import Team
from ..vectors import largest
from .accumulation import accumulate, take_pass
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
from .partitions import (
    AS_GIVEN,
    INVARIANT,
    N_VIEWS,
    STANDARDISED,
    Partitioner,
    agreement,
    partition,
    sum_clusters,
    use_rows,
)
from .regularisation import ObjectiveRecord, Scratch, n_parameters
from .repair import Repair, split_and_merge
from .scales import Columns
from .sizes import Sizes
from .ties import Spreader, spread

_TRIAL_STEPS = 6  # with 3, plateau gets worse
_MOST_MOVES = 8  # grid needs more than one, and uneven at least one
CLOSE_NATS = 5.0  # a sample cannot tell such maxima apart, so all the rows must: plateau
# To replace the first start, a challenger must gain this many standard errors (Vuong, 1989).
# Or else it must gain more than chance could: half a nat for each parameter, up to these nats.
_SIGNIFICANT, _DECISIVE = 2.0, 10.0
_SPREADING_ERROR = 0.01  # nats a tied row, that the shape of the spread ties may add to a gain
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


def _scoring(sizes: Sizes) -> PassSizes:
    assert sizes.program
    stages = (
        *sizes.program.stages[:-1],
        responsibilities.normalise,
        responsibilities.write_densities,
    )
    return sizes.of_pass(sizes.program._replace(stages=stages, moments=None, prunes=0))


class CandidateRecord(Record):
    start: StatsRecord = part()
    mixture: MixtureRecord = part()
    stats: StatsRecord = part()
    adjusted: float  # the mean log-likelihood less its optimism; minus infinity if there is none
    is_at_rest: int  # EM converged at once
    densities: Doubles = array("n", is_zeroed=False)  # the log density of each row
    is_scored: int  # those are known
    is_first: int
    agreement: float  # with the first


class Search(Record):
    team: Team = shared()
    recorded: RowsRecord = part()
    rows: RowsRecord = part()  # the same, with their ties spread
    spreader: Spreader = part()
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
    scoring: Sweep = part(_scoring)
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
    trial.is_first = trial.is_scored = 0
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
def _densities(job: Search, candidate: CandidateRecord) -> Doubles:
    if not candidate.is_scored:
        job.scoring.out.log_densities = candidate.densities
        take_pass(job.scoring, candidate.mixture, candidate.stats)
        candidate.is_scored = 1
    return candidate.densities


@routine
def _is_real_gain(job: Search) -> int:
    """Return whether the trial leads. Against the first start, its lead must be significant."""
    rows, gain = job.rows, job.trial.adjusted - job.best.adjusted
    if job.best.is_first:
        gain -= _SPREADING_ERROR * job.columns.tied_share
    if not gain > 2 * _tolerance(job):  # one for each run
        return 0
    if not job.best.is_first:
        return 1
    chance = min(n_parameters(job.objective, job.size) / 2, _DECISIVE) / _observations(job)
    if gain > chance:
        return 1
    new, old = _densities(job, job.trial), _densities(job, job.best)
    mean = squares = 0.0
    for i in range(rows.n):
        share = (rows.weights[i] if rows.weighted else 1.0) / rows.weight
        mean += share * (new[i] - old[i])
        squares += share * (new[i] - old[i]) * (new[i] - old[i])
    degrees = max(_observations(job) - 1, 1.0)
    error = math.sqrt(max(squares - mean * mean, 0.0) / degrees)
    return gain > _SIGNIFICANT * (1 + 1.5 / degrees) * error  # nearly Student's quantile


@routine
def _challenge(job: Search) -> int:
    """Return whether the trial has taken the lead."""
    wins = _is_real_gain(job)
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
    return job.best.adjusted > -math.inf and _is_clean(job, job.best)


@routine
def _has_few_values(job: Search) -> int:
    """With under two values for each parameter, only chance can improve on the first start."""
    values = _observations(job) * job.objective.layout.d
    return job.n_views > 0 and values < 2 * n_parameters(job.objective, job.size)


@routine
def _first_partition(job: Search) -> int:
    """Run k-means on the recorded rows, as scikit-learn does, and label the spread rows by it."""
    partitioner, labels = job.partitioner, job.partitioner.kmeans.labels
    use_rows(partitioner, job.recorded)
    if not partition(partitioner, AS_GIVEN, job.size):
        return 0
    if job.columns.has_ties:
        sum_clusters(partitioner, job.size, job.objective.layout, job.first_start)
        for i in range(job.rows.n - 1, -1, -1):
            labels[i] = labels[job.spreader.sources[i]]
        use_rows(partitioner, job.rows)
    return 1


@routine
def _try_starts(job: Search) -> int:
    """Try k-means in each view, and then the given starts. Return whether the search is over."""
    layout = job.objective.layout
    is_crowded = n_parameters(job.objective, job.size) > _CROWDED * _observations(job)
    for view in range(job.n_views):
        if partition(job.partitioner, view, job.size) if view else _first_partition(job):
            sum_clusters(job.partitioner, job.size, layout, job.trial.start)
            if view == AS_GIVEN and not job.columns.has_ties:
                copy_stats(layout, job.first_start, job.trial.start)
            if STANDARDISED <= view <= INVARIANT and is_crowded and layout.is_square:
                _temper(job)
            if _enter(job) or _has_few_values(job):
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
        has_moved = _move(job)
        if not has_moved and job.objective.layout.is_shared:
            # A move is proposed under separate covariances, so it misses more often: units_tied.
            has_moved = _move(job)
        if not has_moved:
            break


@Kernel
def search(job: Search) -> None:
    """Leave the best start in `job.best`, numbered as the first start's clusters are."""
    job.best.adjusted = job.rival.adjusted = -math.inf
    job.best.is_first = 0
    copy_rows(job.rows, job.recorded)
    if job.columns.has_ties:
        spread(job.spreader, job.columns.ties, job.recorded, job.columns.repeats, job.rows)
    is_clean = _try_starts(job)
    if job.best.adjusted == -math.inf:
        return
    if job.repair and not is_clean:
        _make_moves(job)
    if not job.best.is_first:
        _renumber(job, job.best)
    elif job.columns.has_ties and _has_few_values(job):  # the spreading would be noise to them
        copy_stats(job.objective.layout, job.best.stats, job.first_start)
    if job.rival.adjusted > -math.inf:
        if job.best.is_first:
            _label(job, job.best, 0)
        _renumber(job, job.rival)
