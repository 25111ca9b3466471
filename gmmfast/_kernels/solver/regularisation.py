"""An objective's compiled form, and the regulariser's two parts: the floor, and borrowed rows."""

from ..compiler.records import Doubles, Record, call, fields
from ..compiler.routines import routine
from ..threads.team import Team
from ..vectors import add, copy, put, scale, total
from .cholesky import Update
from .model import Form, Mixture, Stats, degrees_of, matrices, trace
from .rotations import Rotation

# No count is below this share, so that an empty component keeps a weight and a finite logarithm.
LEAST_SHARE = 1e-100
IDENTITY, EQUAL, VARIABLE = range(3)  # the letters of a covariance model's name


@fields
class Scratch(Record):
    """For an M step of up to K components."""

    team: Team
    update: Update
    rotation: Rotation
    rotate: int  # its kernel
    diagonal: Form
    counts: Doubles  # (K,)
    ones: Doubles  # (K,)
    zeros: Doubles  # (d,)
    volumes: Doubles  # (K,)
    results: Doubles  # (K,), of a `for_each`
    values: Doubles  # (K, d)
    vector: Doubles  # (d,)
    scatters: Doubles  # K matrices: completed
    regularised: Doubles  # K matrices, for a constrained model
    # One matrix each.
    pooled: Doubles
    pooled_factor: Doubles
    lent: Doubles
    covariance: Doubles
    factor: Doubles
    degrees: float  # of `pooled`
    directions: float  # in which it has any spread


@fields
class Knowledge(Record):
    """What the user has told the model. See `informed`, and `_em.knowledge`."""

    before: int  # the kernels of `informed`
    after: int
    evaluate: int
    stats: Stats  # as `before` leaves them
    log_prior: float
    has_noise: int
    log_widths: Doubles
    # The prior: none if `dof` is zero.
    dof: float
    shrinkage: float
    mean: Doubles
    scale: Doubles  # a matrix
    # Fixed values, for each component: none if `is_fixed` is zero. NaN begins one that is free.
    is_fixed: int
    has_equal_weights: int
    weights: Doubles
    means: Doubles
    covariances: Doubles
    factors: Doubles


@fields
class Objective(Record):
    form: Form
    scratch: Scratch
    volume: int
    shape: int
    axes: int
    constrain: int  # the kernel for those three, or zero if it has nothing to do
    needed: int  # rows: see `CovarianceModel.rows_needed`
    parameters_each: int
    parameters_shared: int
    floor: Doubles
    ridge: float
    clamps: int
    is_monotone: int
    cold_steps: int
    knowledge: int  # the address of one, or zero


@routine
def log_prior(objective: Objective, mixture: Mixture) -> float:
    """Less a constant."""
    if not objective.knowledge:
        return 0.0
    call(Knowledge(objective.knowledge).evaluate, objective, mixture)
    return Knowledge(objective.knowledge).log_prior


@routine
def n_parameters(objective: Objective, size: int) -> int:
    return size * objective.parameters_each + objective.parameters_shared


@routine
def factorise(
    objective: Objective,
    scatters: Doubles,
    counts: Doubles,
    size: int,
    out: Doubles,
    factors: Doubles,
) -> int:
    """Whether all are positive definite."""
    scratch, form = objective.scratch, objective.form
    job = scratch.update
    job.scatters, job.counts, job.covariances, job.factors = scatters, counts, out, factors
    job.d = form.width
    for k in range(size):
        job.is_definite[k] = 0
    call(form.update, job, size)
    for k in range(size):
        if not job.is_definite[k]:
            return 0
    return 1


@routine
def use_floor(objective: Objective, is_used: int) -> None:
    """In the factorisations that follow."""
    job = objective.scratch.update
    job.floor = objective.floor if is_used else objective.scratch.zeros
    job.ridge, job.clamps = objective.ridge * is_used, objective.clamps


@routine
def factorise_one(objective: Objective, scatter: Doubles, count: float, factor: Doubles) -> float:
    """With the floor. Returns trace(precision @ what was added)."""
    scratch = objective.scratch
    scratch.vector[0] = count
    use_floor(objective, 1)
    factorise(objective, scatter, scratch.vector, 1, scratch.covariance, factor)
    return scratch.update.held[0]


@routine
def pool(objective: Objective, stats: Stats, least: int) -> None:
    """The covariance within all components. Where it has fewer degrees of freedom than `least`,
    its own diagonal stands in for the rest."""
    form, scratch = objective.form, objective.scratch
    pooled, degrees = scratch.pooled, max(degrees_of(stats), 1.0)
    divisor = max(degrees, float(least * form.is_square))
    put(pooled, 0.0, form.cell)
    for k in range(matrices(form, stats.size)):
        add(pooled, stats.scatters + k * form.cell, 1 / divisor, form.cell)
    for j in range(form.width):
        pooled[j * form.step] *= divisor / degrees
    factorise_one(objective, pooled, 1.0, scratch.pooled_factor)
    scratch.degrees = degrees
    scratch.directions = max(trace(form, scratch.pooled_factor, pooled), form.d / form.width)


@routine
def borrowed_size(objective: Objective, scatter: Doubles, weight: float, rows: float) -> float:
    """Of a covariance with the pooled one's shape: that of its own rows, each of this weight, and
    of one more row of the pooled size, so that a single row has some."""
    scratch = objective.scratch
    own = trace(objective.form, scratch.pooled_factor, scatter) / weight / scratch.directions
    return (max(own, 0.0) + 1) / max(rows, 1.0)


@routine
def complete(objective: Objective, stats: Stats) -> int:
    """A component with fewer rows than it needs borrows the covariance of those that it lacks.
    Otherwise it would lie flat on its few rows, and fit them far better than any others.

    Returns whether any did. Then `scratch.scatters` has them all.
    """
    form, scratch, needed, is_short = objective.form, objective.scratch, objective.needed, 0
    size, weight = matrices(form, stats.size), total(stats.counts, stats.size)
    for k in range(size):
        rows = degrees_of(stats) + 1 if form.is_shared else stats.counts[k]
        if rows < needed:
            if not is_short:
                # From fewer than twice the rows needed, the pooled one is nearly flat itself.
                pool(objective, stats, 2 * needed)
                copy(scratch.scatters, stats.scatters, size * form.cell)
            own, is_short = scratch.scatters + k * form.cell, 1
            add(
                own,
                scratch.pooled,
                (needed - rows) * borrowed_size(objective, own, 1.0, rows),
                form.cell,
            )
            count = weight if form.is_shared else max(rows, LEAST_SHARE * weight)
            scale(own, own, count / needed, form.cell)
    return is_short
