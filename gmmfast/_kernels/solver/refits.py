"""EM on the same rows under many weightings, each run whole by one worker."""

from ..compiler import Doubles, Integers, Kernel, Record, call
from ..compiler.workspace import constant, parts, shared
from ..threads.team import Team
from ..vectors import copy
from .iteration import CONVERGED, FROM_MIXTURE, Run, restart, take_step
from .model import MixtureRecord, matrices


class Refits(Record):
    team: Team = shared()
    runs: list[Run] = parts("workers", "alone")
    take_step: int = constant(lambda s: take_step.address())
    start: MixtureRecord
    is_accelerated: int
    tol: float
    max_iter: int
    counts: Doubles  # (m, n): each weighting
    # Results, with a first axis of m.
    converged: Integers
    noise: Doubles
    weights: Doubles
    means: Doubles
    covariances: Doubles


@Kernel
def refit(job: Refits, item: int, worker: int) -> None:
    run = job.runs[worker]
    size = job.start.size
    job.team.is_busy = 1
    layout = run.objective.layout
    run.rows.weights = job.counts + item * run.rows.n
    run.rows.weighted = 1
    run.given_mixture = job.start
    restart(run, job.is_accelerated, job.tol, job.max_iter)
    call(job.take_step, run, FROM_MIXTURE)
    found, elements = run.mixture, matrices(layout, size) * layout.cell
    job.converged[item] = run.status == CONVERGED
    job.noise[item] = found.noise
    copy(job.weights + item * size, found.weights, size)
    copy(job.means + item * size * layout.d, found.means, size * layout.d)
    copy(job.covariances + item * elements, found.covariances, elements)
