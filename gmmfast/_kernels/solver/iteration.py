"""The EM loop. Either `iterate` or Python makes its passes."""

import math

from ..compiler import Doubles, Kernel, Record, call, routine
from ..compiler.workspace import array, part, shared
from ..passes.tiles import RowsRecord
from ..threads.team import Team
from ..vectors import copy
from .accumulation import EStepRecord, accumulate
from .caps import cap_floors
from .dof import go_back
from .extrapolation import History, aim, learn, point_of, stats_at
from .model import MixtureRecord, StatsRecord, copy_mixture, copy_stats, count_behind
from .mstep import HARMLESS, InPlace, estimate, estimate_in_place
from .regularisation import ObjectiveRecord, log_prior
from .scales import RESOLVED
from .ties import widest_near

RING = 256  # bounds that a run holds, so a driver must read them at least this often
# When to stop: see `tolerance`.
_WINDOW = 3  # steps whose gains are summed, since jumps gain in bursts
_NATS_PER_PARAMETER, _ONE_NAT_AT = 0.02, 250  # the second is in parameters
_COARSEST, _FINEST = 2e-4, 1e-11  # per row: a fifth of scikit-learn's, and above rounding
_FLAT = 1e-3  # of the tolerance: one step that gains less needs no window
# How a jump is shortened, within the usual safeguards of a line search (Nocedal and Wright, 3.5).
_LEAST_KEPT, _MOST_KEPT = 0.1, 0.5  # of its length, after a lower bound
_SHORTENING, _MOST_SHORTENINGS = 0.3, 3  # after an indefinite covariance

# The rows to borrow are chosen again, if EM has since gained this many nats for each value in X.
_STALE_TUNING = 0.01
_SETTLED = 1e-3  # nats a row in one step, at which scikit-learn stops
RUNNING, CONVERGED, EXHAUSTED, ILL_DEFINED, OVERFLOWED = range(5)


class Run(Record):
    team: Team = shared()
    rows: RowsRecord = shared()
    objective: ObjectiveRecord = shared()
    estep: EStepRecord = part(lambda s: s.program and s)
    history: History = part()
    is_accelerated: int  # otherwise scikit-learn's rule: until one step changes the bound by < tol
    tol: float
    max_iter: int
    bound_per_nat: float
    pause: int  # `iterate` returns at this iteration
    given_stats: StatsRecord  # to start from; or those of a pass that Python has made
    given_mixture: MixtureRecord  # to start from
    status: int
    n_iter: int
    bound: float  # of the mixture under trial
    last_bound: float
    bounds: Doubles = array(RING)
    mixture: MixtureRecord = part()  # under trial; in the end, the answer
    stats: StatsRecord = part()  # at it
    # The last on the record. In place, it is `mixture` itself.
    kept: MixtureRecord = part(lambda s: None if s.is_in_place else s)
    in_place: InPlace = part(lambda s: s if s.is_in_place else None)
    kept_stats: StatsRecord = part()
    proposal: StatsRecord  # what the next mixture is estimated from: `jump` or `kept_stats`
    jump: StatsRecord = part(lambda s: s if s.is_accelerated else None)
    may_rest: int
    has_start: int  # `kept_stats` are those that the first mixture is from
    has_given_start: int  # the first mixture is not an M step's, so the first step may lose
    tuned_at: float  # the bound when the rows to borrow were last chosen
    is_closing: int  # see `_close`
    has_settled: int  # some step has gained less than `_SETTLED`
    has_jumped: int
    refusals: int  # of jumps since the last step on the record, for a lower bound
    shortenings: int  # of this jump, for an indefinite covariance
    at_peak: int  # no step would improve on the kept mixture, so it is the answer


@routine
def tolerance(size: float, n_parameters: int) -> float:
    """The gain per row that is not worth waiting for, with `size` observations.

    A fit beats the true parameters by half a nat a parameter through chance alone, so 0.02 is lost
    in the noise. With few parameters, one slow direction can hide several nats behind steps that
    gain 1e-3, and steps are cheap: the cube leaves 1 fit in 200 over 0.1 nats short of where plain
    EM ends, and ten times as much leaves 15.
    """
    share = n_parameters / _ONE_NAT_AT
    nats = min(_NATS_PER_PARAMETER * n_parameters, share * share * share)
    return max(min(nats / size, _COARSEST), _FINEST)


@routine
def _estimate(run: Run, stats: StatsRecord) -> int:
    if run.in_place:
        return estimate_in_place(run.objective, run.in_place, stats, run.mixture)
    return estimate(run.objective, stats, run.kept, run.mixture)


@routine
def start_from(run: Run, stats: StatsRecord) -> int:
    """Their M step, as `run.mixture`. Returns whether it is positive definite."""
    run.kept.size = 0
    run.objective.never_loses = 0
    run.objective.is_running = 1
    return _estimate(run, stats)


@routine
def restart(run: Run, is_accelerated: int, tol: float, max_iter: int) -> None:
    """From `run.mixture`."""
    run.may_rest = is_accelerated
    run.is_accelerated, run.tol, run.max_iter, run.pause = is_accelerated, tol, max_iter, max_iter
    run.status, run.last_bound, run.bound_per_nat = RUNNING, -math.inf, 1 / run.rows.weight
    run.n_iter = run.is_closing = run.has_given_start = run.has_jumped = run.refusals = (
        run.at_peak
    ) = 0
    run.has_settled = 0
    history = run.history
    history.pairs = history.has_point = history.has_trial = 0


@routine
def _narrowing_on_ties(run: Run) -> float:
    """Return the nats a row that the last step gained by narrowing components within ties."""
    layout, ties, nats = run.objective.layout, run.objective.columns.ties, 0.0
    for k in range(run.mixture.size):
        for j in range(layout.d):
            at = k * layout.stride + j * layout.column_step
            sd = math.sqrt(run.mixture.covariances[at])
            if sd < RESOLVED * widest_near(ties[j], run.mixture.means[k * layout.d + j], sd):
                nats += run.mixture.weights[k] * math.log(math.sqrt(run.kept.covariances[at]) / sd)
    return nats


@routine
def _is_sliding(run: Run, gain: float) -> int:
    """Return whether a fit that had settled now gains only by sliding onto a tied value.

    That would undo the search, which ran on rows whose ties were spread.
    """
    objective = run.objective
    nats = gain / (run.bound_per_nat * run.rows.weight)
    is_watched = run.has_settled and objective.never_loses and objective.columns.has_ties
    # Near a maximum the gains shrink, and on a slide they grow.
    is_growing = is_watched and gain > run.last_bound - run.bounds[(run.n_iter - 2) % RING]
    can_slide = run.is_accelerated and not objective.layout.is_shared
    if is_growing and can_slide and _narrowing_on_ties(run) > nats:
        return 1
    run.has_settled = run.has_settled or 0 <= nats < _SETTLED
    return 0


@routine
def accept(run: Run) -> None:
    """Take in a pass. A step that would lower the bound is not taken."""
    gain = run.bound - run.last_bound
    history = run.history
    run.shortenings = 0
    if gain < 0 and run.has_jumped:
        # Back to the top of the parabola through both bounds, with the slope at the first.
        rise = history.slope * history.length * run.bound_per_nat
        history.length *= min(_MOST_KEPT, max(_LEAST_KEPT, rise / (2 * (rise - gain))))
        run.refusals += 1
        return
    if _is_sliding(run, gain):
        run.status = CONVERGED
        return
    # Rounding can make EM's own step lose. So can a regulariser, unless it `never_loses`.
    is_first_step = run.has_given_start and run.n_iter == 1
    if gain < 0 and run.is_accelerated and run.n_iter and (-gain < run.tol or not is_first_step):
        run.status = CONVERGED
        run.at_peak = not run.objective.never_loses
        return
    run.kept, run.mixture = run.mixture, run.kept
    run.kept_stats, run.stats = run.stats, run.kept_stats
    run.bounds[run.n_iter % RING] = run.last_bound = run.bound
    run.n_iter = run.n_iter + 1
    run.refusals = 0
    is_flat = abs(gain) < run.tol
    if run.is_accelerated:
        is_flat = abs(gain) < _FLAT * run.tol
        if run.n_iter > 2 * _WINDOW:
            is_flat = is_flat or run.bound - run.bounds[(run.n_iter - 1 - _WINDOW) % RING] < run.tol
    if is_flat or run.n_iter >= run.max_iter:
        run.status = CONVERGED if is_flat else EXHAUSTED
    elif history.has_trial:
        learn(history, run.objective.layout, run.kept_stats, run.kept)


@routine
def _is_emptying(run: Run) -> int:
    """Return whether a variational fit is still moving fast. A jump could then empty a component
    that EM's own steps would keep."""
    if not run.objective.variational or run.n_iter < 2:
        return 0
    return run.last_bound - run.bounds[(run.n_iter - 2) % RING] > _SETTLED * run.rows.weight


@routine
def propose(run: Run) -> None:
    """Choose the statistics for the next M step. Called again, it shortens a jump that failed."""
    history, layout = run.history, run.objective.layout
    run.proposal, run.has_jumped = run.kept_stats, 0
    if run.status != RUNNING or not run.is_accelerated:
        return
    if run.refusals > 1 or not history.slope > 0 or _is_emptying(run):
        history.pairs = 0
        history.push = 1.0
    while history.pairs and run.shortenings < _MOST_SHORTENINGS:
        history.length *= _SHORTENING if run.shortenings else 1.0
        run.shortenings += 1
        aim(history)
        if stats_at(history, layout, run.kept_stats, run.jump):
            run.proposal, run.has_jumped = run.jump, 1
            return
    point_of(history.team, layout, run.kept_stats, history.trial)
    history.has_trial = 1


@routine
def _is_at_rest(run: Run) -> int:
    """Whether a pass gave back the statistics that its mixture is from, as it does when no row can
    move. The gain of the next step is about half the squared change, in Fisher's metric."""
    layout, old, new = run.objective.layout, run.stats, run.kept_stats
    nats = 0.0
    for k in range(new.size):
        count, at = new.counts[k], k * layout.stride
        behind = count_behind(layout, new, k, run.rows.weight)
        nats += (count - old.counts[k]) * (count - old.counts[k]) / max(count, 1.0)
        for j in range(layout.d):
            place = at + j * layout.column_step
            move = new.means[k * layout.d + j] - old.means[k * layout.d + j]
            growth = (
                (new.scatters[place] - old.scatters[place]) / behind / run.kept.covariances[place]
            )
            nats += count * (move * move / run.kept.covariances[place] + growth * growth / 2)
    return nats / 2 < _FLAT * run.tol * run.rows.weight


@routine
def _retune_if_stale(run: Run) -> None:
    """Have the rows to borrow follow the partition, so that the start leaves no trace on them."""
    objective = run.objective
    if run.n_iter == 1:
        run.tuned_at = run.last_bound
    is_stale = run.last_bound - run.tuned_at > _STALE_TUNING * objective.layout.d
    if is_stale and objective.is_tuned and objective.scratch.borrows:
        run.tuned_at = run.last_bound
        objective.has_chosen = 0
        run.history.pairs = run.history.has_point = 0  # the M step is now another map


@routine
def _step_to_next(run: Run) -> None:
    """Make the M step, from a jump if that gives a valid mixture.

    The last one keeps no earlier covariance, so the answer depends on the last statistics alone.
    """
    objective = run.objective
    follows_m_step = not (run.has_given_start and run.n_iter == 1)
    is_automatic = objective.clamps and objective.is_tuned
    objective.never_loses = is_automatic and follows_m_step and run.status == RUNNING
    objective.is_running = run.status == RUNNING or not objective.is_tuned
    propose(run)
    while not _estimate(run, run.proposal):
        if run.has_jumped:
            propose(run)
        elif is_automatic and objective.constrain:
            # Rounding can leave a constraint on floored covariances unsolved. The last one stands.
            copy_mixture(objective.layout, run.mixture, run.kept)
            run.status = run.status if run.status == EXHAUSTED else CONVERGED
            return
        else:
            run.status = ILL_DEFINED
            return


@routine
def _caps_change_answer(run: Run) -> int:
    if run.status == RUNNING or not run.objective.is_tuned or run.kept.floored < HARMLESS:
        return 0
    return cap_floors(run.objective, run.kept_stats)


@routine
def _close(run: Run) -> None:
    """Take in a last pass, which only measures the answer under its capped floors."""
    run.kept_stats, run.stats = run.stats, run.kept_stats
    if run.bound >= run.last_bound:
        run.bounds[run.n_iter % RING] = run.last_bound = run.bound
        run.n_iter += 1
    run.status = CONVERGED


@routine
def advance(run: Run) -> None:
    """All that follows a pass."""
    variational = run.objective.variational
    nats = run.stats.log_likelihood + log_prior(run.objective, run.mixture)
    run.bound = nats / run.rows.weight
    if variational and abs(nats) < math.inf:
        call(variational.evaluate, run.objective, run.mixture, run.stats)
        run.bound = variational.bound
        run.has_start = 0
    if not abs(run.bound) < math.inf:
        if not run.has_jumped:
            run.status = ILL_DEFINED if abs(nats) < math.inf and variational else OVERFLOWED
            return
        run.bound = -math.inf  # so that the jump is refused
    if run.objective.take_in:
        call(run.objective.take_in, run.objective, run.mixture, run.stats)
        run.has_start = 0
        has_lost = run.bound < run.last_bound and run.n_iter and not run.has_jumped
        if has_lost and go_back(run.mixture, run.kept):
            return
    if run.is_closing:
        _close(run)
        return
    accept(run)
    if run.has_start and not run.objective.constrain and _is_at_rest(run):
        run.status = CONVERGED
        run.at_peak = 1
    run.has_start = 0
    if _caps_change_answer(run):
        _step_to_next(run)
        run.is_closing = run.status == CONVERGED and run.n_iter < run.max_iter and not variational
        run.status = RUNNING if run.is_closing else run.status
    elif run.at_peak and not variational:  # whose bound is that of the next mixture
        run.kept, run.mixture = run.mixture, run.kept
        return
    else:
        _retune_if_stale(run)
        _step_to_next(run)
    if run.objective.take_in:
        copy(run.mixture.dof, run.kept_stats.tails, run.mixture.size)


@routine
def iterate(run: Run) -> None:
    layout = run.objective.layout
    while run.status == RUNNING and run.n_iter < run.pause and not run.team.is_stopped:
        accumulate(run.estep, run.mixture, layout, run.stats)
        advance(run)


FROM_STATS, FROM_MIXTURE, ITERATE, ADVANCE, SCORE = range(5)


@routine
def _take_given(run: Run, out: StatsRecord) -> None:
    """Scatters that a run in place has no room for stay where they are."""
    given, layout = run.given_stats, run.objective.layout
    if run.in_place:
        out.scatters = run.kept_stats.scatters = given.scatters
    copy_stats(layout, out, given)


@routine
def _begin(run: Run, step: int) -> None:
    run.n_iter = run.objective.has_chosen = 0
    run.has_given_start = step == FROM_MIXTURE
    run.has_start = step == FROM_STATS and run.may_rest
    if step == FROM_MIXTURE:
        copy_mixture(run.objective.layout, run.mixture, run.given_mixture)
        run.status = RUNNING
    else:
        _take_given(run, run.kept_stats)
        run.status = RUNNING if start_from(run, run.kept_stats) else ILL_DEFINED


@Kernel
def take_step(run: Run, step: int) -> None:
    """Begin a run, or go on with it. These are one kernel because they share most of their code.

    A run that has its rows iterates until `run.pause`. Any other is given the statistics of each
    pass, and then told to `ADVANCE`.
    """
    if step <= FROM_MIXTURE:
        _begin(run, step)
    if step == ADVANCE:
        _take_given(run, run.stats)
        advance(run)
    elif step == SCORE:
        accumulate(run.estep, run.mixture, run.objective.layout, run.stats)
    elif run.estep:
        iterate(run)
