"""The automatic start: a few candidates, the best of them repaired.

Beside each heuristic stands the family of the quality benchmark that gets worse without it, with
its mean gap in nats to the best known fit.
"""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Integers, Record, fields
from ..compiler.routines import routine
from ..vectors import largest
from .accumulation import accumulate, point_at
from .iteration import CONVERGED, EXHAUSTED, Run, iterate, restart, tolerance
from .model import (
    Form,
    Mixture,
    Stats,
    copy_component,
    copy_mixture,
    copy_stats,
    log_det,
    narrow_stats,
)
from .mstep import estimate
from .optimism import Ranking, unearned_by
from .partitions import N_VIEWS, SAME, Partitioner, agreement, partition
from .regularisation import n_parameters
from .repair import Repair, label_rows, split_and_merge

TRIAL_STEPS = 6  # with 3, plateau doubles
SETTLING_STEPS = 20  # for a leader, before it is compared: without, units_tied goes from 2.5 to 6.3
MOST_REPAIRS = 8  # with 1, grid goes from 0 to 3.4; with none, uneven goes from 0 to 221
CLOSE_NATS = 5.0  # on a sample. Without the play-off on all rows, plateau goes from 0 to 1.8


@fields
class Candidate(Record):
    start: Stats
    mixture: Mixture
    stats: Stats
    bound: float
    earned: float  # per row; minus infinity if there is no such candidate
    n_iter: int
    converged: int
    is_first: int
    agreement: float  # with the first


@fields
class Race(Record):
    size: int
    given: Integers  # the addresses of statistics to start from
    n_given: int
    given_form: Form
    n_views: int
    trial_steps: int
    settling_steps: int
    repairs: int
    final_steps: int
    final_tol: float
    run: Run
    ranking: Ranking
    partitioner: Partitioner
    repair: Repair
    best: Candidate
    trial: Candidate
    rival: Candidate  # another maximum, that a sample cannot tell from the best
    first_start: Stats
    labels: Integers  # (3, n): the first candidate's, and any two
    places: Integers  # (2, K)
    is_new: int  # the partition that was asked for


@routine
def _tolerance(job: Race) -> float:
    """Per row. It is never finer than a sample's noise on a model of ten parameters."""
    rows = job.partitioner.rows
    return max(tolerance(max(rows.weight, rows.n), n_parameters(job.run.objective, job.size)), 1e-4)


@routine
def _run(job: Race, candidate: Candidate, steps: int, tol: float) -> None:
    """From `job.run.mixture`."""
    run, form, candidate.earned = job.run, job.run.objective.form, -math.inf
    restart(run, 1, tol, steps)
    iterate(run)
    if run.status == CONVERGED or run.status == EXHAUSTED:
        copy_mixture(form, candidate.mixture, run.mixture)
        copy_stats(form, candidate.stats, run.kept_stats)
        if job.ranking.is_sample:
            label_rows(job.repair, form, run.mixture, job.ranking)
        nats = unearned_by(job.ranking, run.mixture, run.kept_stats)
        candidate.bound, candidate.earned = run.last_bound, run.last_bound - nats / run.estep.weight
        candidate.n_iter, candidate.converged = run.n_iter, run.status == CONVERGED


@routine
def _try(job: Race) -> None:
    job.trial.is_first, job.trial.earned = 0, -math.inf
    if estimate(job.run.objective, job.trial.start, job.repair.nothing, job.run.mixture):
        _run(job, job.trial, job.trial_steps, _tolerance(job))


@routine
def _go_on(job: Race, candidate: Candidate, steps: int, tol: float) -> None:
    if steps and not candidate.converged and candidate.earned > -math.inf:
        copy_mixture(job.run.objective.form, job.run.mixture, candidate.mixture)
        _run(job, candidate, steps, tol)


@routine
def _label(job: Race, candidate: Candidate, place: int) -> Integers:
    n = job.partitioner.rows.n
    label_rows(job.repair, job.run.objective.form, candidate.mixture, job.ranking)
    for i in range(n):
        job.labels[place * n + i] = job.repair.top_two.labels[i] // job.size
    return job.labels + place * n


@routine
def _challenge(job: Race) -> int:
    """Returns whether the trial has taken the lead, by more than the runs can tell."""
    wins = job.trial.earned > job.best.earned + 2 * _tolerance(job)
    if wins:
        if job.best.is_first:
            _label(job, job.best, 0)
        job.best, job.trial = job.trial, job.best
    loser = job.trial
    is_close = (job.best.earned - loser.earned) * job.run.estep.weight < CLOSE_NATS
    if job.ranking.is_sample and is_close and loser.earned > job.rival.earned:  # noqa: SIM102
        if (
            agreement(job.partitioner, _label(job, job.best, 1), _label(job, loser, 2), job.size)
            < SAME
        ):
            job.rival, job.trial = loser, job.rival
    return wins


@routine
def _is_clean(job: Race, best: Candidate) -> int:
    """Whether, after its trial, a candidate's clusters are so plain that nothing can beat them.

    EM moved no row, so none is cut in two. None holds a gap either: it would be wider than a
    column's scale, which leaves gaps out, and larger than the rest.
    """
    objective, least, most = job.run.objective, math.inf, -math.inf
    form, fewest = objective.form, math.inf
    if not (
        best.earned > -math.inf and best.converged and best.n_iter <= 3 and best.mixture.held < 0.1
    ):
        return 0
    for k in range(job.size):
        at = 0 if form.is_shared else k * form.cell
        volume = log_det(form, best.mixture.factors + at)
        least, most = min(least, volume), max(most, volume)
        fewest = min(fewest, best.stats.counts[k] / job.ranking.columns.repeats)
        if fewest < 3 * max(objective.needed, 2):
            return 0
        for j in range(form.d):
            spread = math.sqrt(best.mixture.covariances[at + j % form.width * form.step])
            if spread > 1.3 * job.ranking.columns.scales[j]:
                return 0
    chance = 4 * math.sqrt(2 * form.d / fewest)  # four sd of a log determinant
    return most - least < 1.5 + chance and not form.is_shared and not objective.constrain


@routine
def _repair(job: Race) -> int:
    """Returns whether that gave a new leader."""
    repair, best, form = job.repair, job.best, job.run.objective.form
    own = repair.run.objective.form
    if form.is_shared:
        accumulate(job.run.estep, form, best.mixture, own, repair.halves)
    else:
        copy_stats(form, repair.halves, best.stats)
    if job.ranking.is_sample:
        label_rows(repair, form, best.mixture, job.ranking)
    else:
        unearned_by(job.ranking, best.mixture, best.stats)  # it counts the rows
    if not split_and_merge(repair, job.ranking.rows):
        return 0
    narrow_stats(form, job.trial.start, own, repair.halves)
    _try(job)
    return _challenge(job)


@routine
def _reorder(job: Race, stats: Stats) -> None:
    form, spare = job.run.objective.form, job.run.stats
    copy_stats(form, spare, stats)
    for k in range(job.size):
        copy_component(form, stats, k, spare, job.places[k])


@routine
def _renumber(job: Race, candidate: Candidate) -> None:
    """Its statistics, as the components of the first candidate that share most rows with them."""
    table = job.partitioner.shared
    size = job.size
    places = job.places
    is_placed = job.places + job.size
    candidate.agreement = agreement(job.partitioner, job.labels, _label(job, candidate, 1), size)
    for k in range(size):
        places[k], is_placed[k] = -1, 0
    for _ in range(min(table.size, 3 * size)):
        at = largest(table.weights, table.size)
        theirs, ours, table.weights[at] = table.keys[at] // size, table.keys[at] % size, -1.0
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
def _point_at_rows(job: Race) -> None:
    rows = job.partitioner.rows
    job.run.estep.weight = job.repair.run.estep.weight = rows.weight
    point_at(job.run.estep.sweep, rows)
    if job.repairs:
        point_at(job.repair.run.estep.sweep, rows)
    point_at(job.repair.top_two, rows)


@routine
def race(job: Race) -> None:
    form, is_clean = job.run.objective.form, 0
    job.best.earned = job.rival.earned = -math.inf
    _point_at_rows(job)
    for i in range(job.n_given + job.n_views):
        if i < job.n_given:
            narrow_stats(form, job.trial.start, job.given_form, Stats(job.given[i]))
        elif not partition(job.partitioner, i - job.n_given, job.size, form, job.trial.start):
            continue
        _try(job)
        is_clean = job.n_views and job.trial.earned > job.best.earned and _is_clean(job, job.trial)
        if job.best.earned == -math.inf:
            job.best, job.trial = job.trial, job.best
            job.best.is_first = 1
            copy_stats(form, job.first_start, job.best.start)
            _go_on(job, job.best, job.settling_steps, 1e-3)
        else:
            if job.trial.earned > job.best.earned:
                _go_on(job, job.trial, job.settling_steps, 1e-3)
            is_clean = _challenge(job) and is_clean
        if is_clean:
            break
    if job.best.earned == -math.inf:
        return
    for _ in range(0 if is_clean else min(job.repairs, job.size // 2)):
        if not _repair(job):
            break
    _go_on(job, job.best, job.final_steps, job.final_tol)
    if job.n_views and job.rival.earned > -math.inf and job.best.is_first:
        _label(job, job.best, 0)
    if job.n_views and not job.best.is_first:
        _renumber(job, job.best)
    if job.n_views and job.rival.earned > -math.inf:
        _renumber(job, job.rival)


RACE = N_VIEWS


@routine_kernel
def search(job: Race, task: int) -> None:
    """Run the race; or find the partition in one view, as the trial's start."""
    if task == RACE:
        race(job)
    else:
        job.is_new = partition(
            job.partitioner, task, job.size, job.run.objective.form, job.trial.start
        )
