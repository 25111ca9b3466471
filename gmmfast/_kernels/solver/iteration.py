"""The EM loop, in steps that either `iterate` or Python can take between passes."""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles, Integers, Record, fields
from ..compiler.routines import routine
from .accumulation import EStep, accumulate
from .extrapolation import History, aim, learn, point_of, stats_at
from .model import Mixture, Stats
from .mstep import estimate
from .regularisation import Objective, log_prior

RING = 256  # bounds that a run holds, so a driver must read them at least this often
_WINDOW = 3  # steps whose gains are summed, since jumps gain in bursts
RUNNING, CONVERGED, EXHAUSTED, ILL_DEFINED, OVERFLOWED = range(5)


@fields
class Run(Record):
    objective: Objective
    estep: EStep
    history: History
    is_accelerated: int  # otherwise scikit-learn's rule: until one step changes the bound by < tol
    tol: float
    max_iter: int
    bound_per_nat: float
    pause: int  # `iterate` returns at this iteration
    status: int
    n_iter: int
    bound: float  # of the mixture under trial
    last_bound: float
    bounds: Doubles  # (RING,)
    mixture: Mixture  # under trial; in the end, the answer
    stats: Stats  # at it
    kept: Mixture  # the last on the record
    kept_stats: Stats
    proposal: Stats  # what the next mixture is estimated from: `jump` or `kept_stats`
    jump: Stats
    has_jumped: int
    refusals: int  # of jumps since the last step on the record, for a lower bound
    shortenings: int  # of this jump, for an indefinite covariance
    at_peak: int  # the kept mixture's own step loses, so it is the answer
    partners: Integers  # (K,): the component that each coincides with, or itself


@routine
def tolerance(size: float, n_parameters: int) -> float:
    """The gain per row that is not worth waiting for, with `size` observations.

    A fit beats the true parameters by half a nat a parameter through chance alone, so 0.02 is lost
    in the noise. With few parameters, one slow direction can hide several nats behind steps that
    gain 1e-3, and steps are cheap: the cube leaves 1 fit in 200 over 0.1 nats short of where plain
    EM ends, and ten times as much leaves 15.
    """
    share = n_parameters / 250
    return max(min(min(0.02 * n_parameters, share * share * share) / size, 2e-4), 1e-11)


@routine
def restart(run: Run, is_accelerated: int, tol: float, max_iter: int) -> None:
    """From `run.mixture`."""
    run.is_accelerated, run.tol, run.max_iter, run.pause = is_accelerated, tol, max_iter, max_iter
    run.status, run.last_bound, run.bound_per_nat = RUNNING, -math.inf, 1 / run.estep.weight
    run.n_iter = run.has_jumped = run.refusals = run.at_peak = 0
    history = run.history
    history.pairs = history.has_point = history.has_trial = 0


@routine
def accept(run: Run) -> None:
    """Take in a pass. A step that would lower the bound is not taken."""
    gain, history, run.shortenings = run.bound - run.last_bound, run.history, 0
    if gain < 0 and run.has_jumped:
        # Back to the top of the parabola through both bounds, with the slope at the first.
        rise = history.slope * history.length * run.bound_per_nat
        history.length *= min(0.5, max(0.1, rise / (2 * (rise - gain))))
        run.refusals += 1
        return
    # Rounding, or a regulariser outside the compiled M step, can make EM's own step lose.
    if gain < 0 and run.is_accelerated and run.n_iter and (run.kept.is_estimate or -gain < run.tol):
        run.status, run.at_peak = CONVERGED, 1
        return
    run.kept, run.mixture, run.kept_stats, run.stats = (
        run.mixture,
        run.kept,
        run.stats,
        run.kept_stats,
    )
    run.bounds[run.n_iter % RING] = run.last_bound = run.bound
    run.n_iter, run.refusals, is_flat = run.n_iter + 1, 0, abs(gain) < run.tol
    if run.is_accelerated:
        is_flat = abs(gain) < 1e-3 * run.tol
        if run.n_iter > 2 * _WINDOW:
            is_flat = is_flat or run.bound - run.bounds[(run.n_iter - 1 - _WINDOW) % RING] < run.tol
    if is_flat or run.n_iter >= run.max_iter:
        run.status = CONVERGED if is_flat else EXHAUSTED
    elif history.has_trial:
        learn(history, run.objective.form, run.kept_stats, run.kept)


@routine
def propose(run: Run) -> None:
    """Choose the statistics for the next M step. Called again, it shortens a jump that failed."""
    history, form = run.history, run.objective.form
    run.proposal, run.has_jumped = run.kept_stats, 0
    if run.status != RUNNING or not run.is_accelerated:
        return
    if run.refusals > 1 or not history.slope > 0:
        history.pairs, history.push = 0, 1.0
    while history.pairs and run.shortenings < 3:
        history.length *= 0.3 if run.shortenings else 1.0
        run.shortenings += 1
        aim(history)
        if stats_at(history, form, run.kept_stats, run.jump):
            run.proposal, run.has_jumped = run.jump, 1
            return
    point_of(history.team, form, run.kept_stats, history.trial)
    history.has_trial = 1


@routine
def advance(run: Run) -> None:
    """All that follows a pass, for an objective whose M step is compiled."""
    run.bound = (
        run.stats.log_likelihood + log_prior(run.objective, run.mixture)
    ) / run.estep.weight
    if not abs(run.bound) < math.inf:
        run.status = OVERFLOWED
        return
    accept(run)
    if run.at_peak:
        run.kept, run.mixture = run.mixture, run.kept
        return
    propose(run)
    while not estimate(run.objective, run.proposal, run.kept, run.mixture):
        if not run.has_jumped:
            run.status = ILL_DEFINED
            return
        propose(run)


@routine
def iterate(run: Run) -> None:
    form = run.objective.form
    while (
        run.status == RUNNING
        and run.n_iter < run.pause
        and not run.objective.scratch.team.is_stopped
    ):
        accumulate(run.estep, form, run.mixture, form, run.stats)
        advance(run)


@routine
def _pair_coincident(run: Run) -> None:
    """Components within a fifth of a standard deviation in mean and spread are at a saddle."""
    form, mixture, partners = run.objective.form, run.mixture, run.partners
    for k in range(mixture.size):
        partners[k] = k
    for a in range(mixture.size):
        for b in range(a + 1, mixture.size):
            is_close = partners[a] == a and partners[b] == b
            for j in range(form.d * is_close):
                at, stride = j % form.width * form.step, 0 if form.is_shared else form.cell
                spread = math.sqrt(mixture.covariances[a * stride + at])
                gap = abs(math.sqrt(mixture.covariances[b * stride + at]) - spread)
                gap += abs(mixture.means[a * form.d + j] - mixture.means[b * form.d + j])
                is_close = gap < 0.2 * spread
                if not is_close:
                    break
            if is_close and min(run.kept_stats.counts[a], run.kept_stats.counts[b]) >= 4:
                partners[a], partners[b] = b, a


ITERATE, ADVANCE, ACCEPT, PROPOSE, PAIR, START, SCORE = range(7)


@routine_kernel
def take_step(run: Run, step: int) -> None:
    """One kernel for them all, since they share most of their code."""
    if step == START:  # from `run.proposal`, to the end
        run.kept.size = 0
        run.status = (
            RUNNING if estimate(run.objective, run.proposal, run.kept, run.mixture) else ILL_DEFINED
        )
    if step == ITERATE or step == START:  # noqa: SIM109
        iterate(run)
    elif step == SCORE:
        accumulate(run.estep, run.objective.form, run.mixture, run.objective.form, run.stats)
    elif step == ADVANCE:
        advance(run)
    elif step == ACCEPT:
        accept(run)
    elif step == PROPOSE:
        propose(run)
    else:
        _pair_coincident(run)
