"""An objective's compiled form, and its floor. `shrinkage` is the regulariser's other part."""

import math

from ..compiler import Doubles, Integers, Record, call, routine
from ..compiler.workspace import array, constant, part, shared
from ..threads.team import Team
from .cholesky import Update
from .model import LayoutRecord, MixtureRecord, StatsRecord
from .posterior import VariationalRecord
from .rotations import Rotation
from .scales import Columns, least_variance_at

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
    blend: Doubles = array(lambda s: s.model.is_constrained, "cell")
    regularised: Doubles = array(lambda s: s.model.is_constrained, "K", "cell", is_zeroed=False)
    covariance: Doubles = array("cell", is_zeroed=False)
    factor: Doubles = array("cell", is_zeroed=False)
    is_collapsed: Integers = array("K")
    weight: float  # of all the components
    # What `shrinkage.pool` finds.
    borrows: int  # any component
    pooled: Doubles = array("cell", is_zeroed=False)
    degrees: float  # of freedom, of that
    varying: int  # columns
    pooled_need: float
    kept: float  # of its correlations
    for_variances: float  # the rows that they borrow
    n_matrices: int
    tried: Integers = array("K")
    n_tried: int
    # What `shrinkage.shrink_one` finds.
    scales: Doubles = array("K", "d")
    moments: Doubles = array("K", 3)
    needs: Doubles = array("K")
    own_degrees: Doubles = array("K")
    leverages: Doubles = array("K")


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
    columns: Columns = shared()
    volume: int = constant(lambda s: "IEV".index(s.model.name[0]))
    shape: int = constant(lambda s: "IEV".index(s.model.name[1]))
    axes: int = constant(lambda s: "IEV".index(s.model.name[2]))
    constrain: int = constant(lambda s: s.model.kernel())  # for those three, or zero
    rows_needed: int = constant(lambda s: s.model.rows_needed(s.d))
    parameters_shared: int = constant(lambda s: s.model.n_parameters(0, s.d))
    parameters_of_one: int = constant(lambda s: s.model.n_parameters(1, s.d))
    floor: Doubles = array(lambda s: s.layout.width(s.d))
    caps: Doubles = array(lambda s: s.layout.width(s.d))  # see `cap_floors`
    has_caps: int
    is_running: int  # EM has further steps to take, so the next M step needs no caps
    ridge: float
    clamps: int
    errors: Doubles = array(lambda s: s.layout.width(s.d))  # see `Update`
    has_errors: int
    plentiful: float  # rows, from which a component borrows none
    pooled_plentiful: float
    is_tuned: int  # otherwise each level borrows d rows
    has_chosen: int  # those numbers. Otherwise the next M step that borrows does
    from_pooled: float = constant("d")
    from_diagonal: float = constant("d")
    never_loses: int  # in the next M step: see `mstep._keep_no_worse`
    cold_steps: int
    # For Student's t: see `dof`.
    take_in: int  # that kernel, or zero
    dof_kind: int
    first_dof: float
    least_dof: float
    options: OptionsRecord  # or None
    variational: VariationalRecord  # or None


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
    job.errors = objective.errors
    job.has_errors = is_used and objective.has_errors
    job.has_coarse = 0
    job.caps = objective.caps
    job.repeats = objective.columns.repeats
    job.has_caps = objective.has_caps


@routine
def use_resolution(objective: ObjectiveRecord, means: Doubles, size: int) -> None:
    """After `use_floor`, for the covariances of components that have these means."""
    job, d = objective.scratch.update, objective.layout.d
    job.has_coarse = objective.clamps and objective.is_tuned and objective.layout.width == d
    has_noise = objective.options.has_noise if objective.options else 0
    # Among more columns, one alone draws fewer rows to a value, and less floor is needed.
    share = 1 / math.sqrt(d)
    for k in range(size if job.has_coarse else 0):
        for j in range(d):
            place = math.inf if objective.layout.is_shared else means[k * d + j]
            job.coarse[k * d + j] = (
                least_variance_at(objective.columns, j, place, has_noise) * share
            )


@routine
def factorise_one(
    objective: ObjectiveRecord, scatter: Doubles, count: float, factor: Doubles
) -> float:
    """After `use_floor`. Returns trace(precision @ what was added)."""
    scratch = objective.scratch
    scratch.vector[0] = count
    factorise(objective, scatter, scratch.vector, 1, scratch.covariance, factor)
    return scratch.update.floored[0]
