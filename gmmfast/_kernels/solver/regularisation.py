"""An objective's compiled form, and the regulariser's two parts: the floor, and borrowed rows."""

from ..compiler import Doubles, Record, call, routine
from ..compiler.workspace import array, constant, part, shared
from ..threads.team import Team
from ..vectors import add, copy, put, scale, total
from .algebra import trace
from .cholesky import Update
from .model import LayoutRecord, MixtureRecord, StatsRecord, count_behind, degrees_of, matrices
from .rotations import Rotation

IDENTITY, EQUAL, VARIABLE = range(3)  # the letters of a covariance model's name


class Scratch(Record):
    """For an M step."""

    team: Team = shared()
    update: Update = part()
    rotation: Rotation = part(lambda s: s if s.model.has_axes else None)
    diagonal: LayoutRecord = part(
        lambda s: s._replace(model=s.model.by_column(False)) if s.model.has_axes else None
    )
    counts: Doubles = array("K")
    ones: Doubles = constant(lambda s: [1.0] * s.K)
    zeros: Doubles = array("d")
    volumes: Doubles = array("K")
    results: Doubles = array("K")  # of a `for_each`
    vector: Doubles = array(2, "d")
    scatters: Doubles = array("K", "cell", is_zeroed=False)  # completed
    regularised: Doubles = array(lambda s: s.model.is_constrained, "K", "cell", is_zeroed=False)
    pooled: Doubles = array("cell")
    pooled_factor: Doubles = array("cell")
    lent: Doubles = array("cell")
    covariance: Doubles = array("cell")
    factor: Doubles = array("cell")
    degrees: float  # of `pooled`
    directions: float  # in which it has any spread


class OptionsRecord(Record):
    """Noise, a prior and fixed values. See `priors`, and `_em.options`."""

    before: int  # the kernels of `priors`
    after: int
    evaluate: int
    stats: StatsRecord = part()  # as `before` leaves them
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


class ObjectiveRecord(Record):
    team: Team = shared()
    layout: LayoutRecord = part()
    scratch: Scratch = shared()
    volume: int = constant(lambda s: "IEV".index(s.model.name[0]))
    shape: int = constant(lambda s: "IEV".index(s.model.name[1]))
    axes: int = constant(lambda s: "IEV".index(s.model.name[2]))
    constrain: int = constant(lambda s: s.model.kernel())  # for those three, or zero
    rows_needed: int = constant(lambda s: s.model.rows_needed(s.d))
    parameters_shared: int = constant(lambda s: s.model.n_parameters(0, s.d))
    parameters_of_one: int = constant(lambda s: s.model.n_parameters(1, s.d))
    floor: Doubles = array(lambda s: s.layout.width(s.d))
    ridge: float
    clamps: int
    is_monotone: int
    cold_steps: int
    options: OptionsRecord  # or None


@routine
def log_prior(objective: ObjectiveRecord, mixture: MixtureRecord) -> float:
    """Less a constant."""
    if not objective.options:
        return 0.0
    call(objective.options.evaluate, objective, mixture)
    return objective.options.log_prior


@routine
def n_parameters(objective: ObjectiveRecord, size: int) -> int:
    return size * objective.parameters_of_one - (size - 1) * objective.parameters_shared


@routine
def factorise(
    objective: ObjectiveRecord,
    scatters: Doubles,
    counts: Doubles,
    size: int,
    out: Doubles,
    factors: Doubles,
) -> int:
    """Whether all are positive definite."""
    scratch, layout = objective.scratch, objective.layout
    job = scratch.update
    job.scatters, job.counts, job.covariances, job.factors = scatters, counts, out, factors
    job.d = layout.width
    for k in range(size):
        job.is_definite[k] = 0
    call(layout.update, job, size)
    for k in range(size):
        if not job.is_definite[k]:
            return 0
    return 1


@routine
def use_floor(objective: ObjectiveRecord, is_used: int) -> None:
    """In the factorisations that follow."""
    job = objective.scratch.update
    job.floor = objective.floor if is_used else objective.scratch.zeros
    job.ridge = objective.ridge if is_used else 0.0
    job.clamps = objective.clamps


@routine
def factorise_one(
    objective: ObjectiveRecord, scatter: Doubles, count: float, factor: Doubles
) -> float:
    """With the floor. Returns trace(precision @ what was added)."""
    scratch = objective.scratch
    scratch.vector[0] = count
    use_floor(objective, 1)
    factorise(objective, scatter, scratch.vector, 1, scratch.covariance, factor)
    return scratch.update.floored[0]


@routine
def pool(objective: ObjectiveRecord, stats: StatsRecord, least: int) -> None:
    """The covariance within all components. Where it has fewer degrees of freedom than `least`,
    its own diagonal stands in for the rest."""
    layout, scratch = objective.layout, objective.scratch
    pooled, degrees = scratch.pooled, max(degrees_of(stats), 1.0)
    divisor = max(degrees, float(least)) if layout.is_square else degrees
    put(pooled, 0.0, layout.cell)
    for k in range(matrices(layout, stats.size)):
        add(pooled, stats.scatters + k * layout.cell, 1 / divisor, layout.cell)
    for j in range(layout.width):
        pooled[j * layout.step] *= divisor / degrees
    factorise_one(objective, pooled, 1.0, scratch.pooled_factor)
    scratch.degrees = degrees
    scratch.directions = max(trace(layout, scratch.pooled_factor, pooled), layout.d / layout.width)


@routine
def borrowed_size(
    objective: ObjectiveRecord, scatter: Doubles, weight: float, rows: float
) -> float:
    """Of a covariance with the pooled one's shape: that of its own rows, each of this weight, and
    of one more row of the pooled size, so that a single row has some."""
    scratch = objective.scratch
    own = trace(objective.layout, scratch.pooled_factor, scatter) / weight / scratch.directions
    return (max(own, 0.0) + 1) / max(rows, 1.0)


@routine
def complete(objective: ObjectiveRecord, stats: StatsRecord) -> int:
    """A component with fewer rows than it needs borrows the covariance of those that it lacks.
    Otherwise it would lie flat on its few rows, and fit them far better than any others.

    Returns whether any did. Then `scratch.scatters` has them all.
    """
    layout = objective.layout
    scratch = objective.scratch
    needed = objective.rows_needed
    is_short = 0
    size, weight = matrices(layout, stats.size), total(stats.counts, stats.size)
    for k in range(size):
        rows = degrees_of(stats) + 1 if layout.is_shared else stats.counts[k]
        if rows < needed:
            if not is_short:
                # From fewer than twice the rows needed, the pooled one is nearly flat itself.
                pool(objective, stats, 2 * needed)
                copy(scratch.scatters, stats.scatters, size * layout.cell)
            own, is_short = scratch.scatters + k * layout.cell, 1
            add(
                own,
                scratch.pooled,
                (needed - rows) * borrowed_size(objective, own, 1.0, rows),
                layout.cell,
            )
            scale(own, own, count_behind(layout, stats, k, weight) / needed, layout.cell)
    return is_short
