"""EM on the same rows under many weightings, each run whole by one worker."""

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles, Integers, Record, call, fields
from ..threads.team import Team
from ..vectors import copy
from .iteration import CONVERGED, ITERATE, Run, restart
from .model import Mixture, copy_mixture, matrices


@fields
class Refits(Record):
    team: Team
    runs: Integers  # the address of each worker's
    take_step: int  # the kernel
    start: Mixture
    tol: float
    max_iter: int
    counts: Doubles  # (m, n): each weighting
    # Results, with a first axis of m.
    converged: Integers
    held: Doubles
    noise: Doubles
    weights: Doubles
    means: Doubles
    covariances: Doubles


@routine_kernel
def refit(job: Refits, item: int, worker: int) -> None:
    run, size, job.team.is_busy = Run(job.runs[worker]), job.start.size, 1
    form, sweep = run.objective.form, run.estep.sweep
    sweep.weights, sweep.weighted = job.counts + item * sweep.n, 1
    copy_mixture(form, run.mixture, job.start)
    restart(run, 1, job.tol, job.max_iter)
    call(job.take_step, run, ITERATE)
    found, elements = run.mixture, matrices(form, size) * form.cell
    job.converged[item] = run.status == CONVERGED
    job.held[item], job.noise[item] = found.held, found.noise
    copy(job.weights + item * size, found.weights, size)
    copy(job.means + item * size * form.d, found.means, size * form.d)
    copy(job.covariances + item * elements, found.covariances, elements)
