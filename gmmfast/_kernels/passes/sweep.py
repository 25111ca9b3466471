"""One pass over an array: the kernels' face to the engine."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .. import threads
from ..compiler.workspace import Blueprint, Place, Workspace
from ..threads.team import Team
from .plan import PACKED, Program, Shape, plan_for
from .pruning.state import Pruning, Room
from .slabs import PACKING_STEPS, RUN_PASS
from .tiles import DIAGONAL, FULL, SPHERICAL, Sweep

Packings = dict[tuple[object, ...], Sweep]


class Gaussians(NamedTuple):
    """What a pass needs of a mixture. One with no density stage needs only the means."""

    means: np.ndarray  # (K, d)
    factors: np.ndarray | None = None
    strides: tuple[int, int] = (0, 0)  # between the components' factors, and along a diagonal
    log_weights: np.ndarray | None = None  # (K,)
    normalised: bool = True
    covariances: np.ndarray | None = None
    noise: float = 0.0  # its weight
    log_widths: np.ndarray | None = None  # see `Sweep`
    packings: Packings | None = None  # where passes with no moments keep it, packed


class Sums(NamedTuple):
    log_likelihood: float
    inexact: bool  # take the moments again, about `means` and with these counts as shares
    counts: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    scatters: np.ndarray  # about the means: (K, d, d), (K, d), (K, 1) or (K, 0) by the order
    noise: float  # its count


def is_readable(X: np.ndarray) -> bool:
    """Whether `pack` takes this array as it is."""
    dtype = X.dtype
    return (dtype.char in "fd" or dtype.kind in "iu") and dtype.isnative and X.flags.aligned


def rows_of(job: Sweep, X: np.ndarray, weights: np.ndarray | None) -> None:
    """Point a pass at these rows."""
    if X.shape[1] != job.d or not X.flags.aligned:  # the kernels check no bounds
        raise ValueError(f"The kernels need aligned rows of {job.d} features, not {X.shape[1]}.")
    job.set(data=X, weights=weights)
    job.address, job.row_bytes, job.weighted = job.data, X.strides[0], weights is not None
    job.row_stride, job.column_stride = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize


@lru_cache(maxsize=1024)
def _blueprint(
    shape: Shape, program: Program, workers: int, packs: bool
) -> tuple[Blueprint, Place]:
    blueprint, plan = Blueprint(), plan_for(shape, program)
    plan = plan if packs else plan._replace(packed={})
    team, shares = blueprint.record(Team, workers=workers), blueprint.array(shape.n_components)
    return blueprint, plan.lay_out(blueprint, workers, team=team, shares=shares)


class Carried:
    """What passes over one array keep for the next: pruning's state, and the last workspace. On
    many cores, mapping that anew would take as long as the pass."""

    def __init__(self) -> None:
        self._state: Pruning | None = None
        self._last: tuple[Blueprint, Workspace] | None = None

    def state(self, room: Room) -> Pruning:
        """Its room is the same in either dtype, and with any moments."""
        if self._state is None:
            place = room.lay_out(blueprint := Blueprint(), threads.available())
            space = blueprint.build()
            self._state = space.record(Pruning, space.base + place)
        return self._state

    def workspace(self, blueprint: Blueprint) -> Workspace:
        if self._last is None or self._last[0] is not blueprint:
            self._last = None  # so that there are never two
            self._last = blueprint, blueprint.build()
        return self._last[1]


def sweep(
    X: np.ndarray,
    weights: np.ndarray | None,
    gaussians: Gaussians,
    program: Program,
    carried: Carried | None = None,
    **more: object,
) -> Sums:
    """Run the program on each tile of X, and merge the slabs' sums.

    `more` sets further fields of the `Sweep`, where they are not None. Without `shares` no row is
    skipped, and moments are `about` the means by default.
    """
    means, factors, strides, log_weights, normalised, covariances, noise, log_widths, packings = (
        gaussians
    )
    n_components, d = means.shape
    shape = Shape(len(X), d, n_components, X.dtype)
    program = program if carried else program._replace(prunes=0)
    plan = plan_for(shape, program)
    workers = threads.workers_for(plan.pieces, plan.work)
    key = program.density, program.real, normalised, log_weights is None or log_weights.tobytes()
    packings = {} if packings is None or program.moments else packings
    packed = packings.get(key)
    blueprint, place = _blueprint(shape, program, workers, packed is None)
    space = carried.workspace(blueprint) if carried else blueprint.build()
    job = space.record(Sweep, space.base + place)
    if carried and plan.room:
        job.set(pruning=carried.state(plan.room))
    rows_of(job, X, weights)
    job.set(means=means, factors=factors, log_weights=log_weights)
    if noise or (program.density and program.density.needs):
        job.set(covariances=covariances, noise=noise, log_widths=log_widths)
    job.about = job.means
    job.normalised = normalised
    job.factor_stride, job.diagonal_stride = strides
    more = {name: value for name, value in more.items() if value is not None}
    job.set(**more).near = plan.near * ("shares" in more and "about" not in more)
    counts = new_means = scatters = np.empty(0)
    if program.moments:
        each = {FULL: (d, d), DIAGONAL: (d,), SPHERICAL: (1,)}.get(program.moments.order, (0,))
        counts, new_means = np.empty(n_components), np.empty((n_components, d))
        scatters = np.empty((n_components, *each))
        job.set(counts=counts, new_means=new_means, scatters=scatters)
    for name in PACKED if packed is not None else ():
        setattr(job, name, getattr(packed, name))
    team = space.record(Team, job.team)
    threads.launch(
        team,
        plan.work,
        RUN_PASS.address(),
        space.base + place,
        0 if packed is None else PACKING_STEPS,
    )
    if packed is None and len(X) <= 1024:  # with more rows, packing is no cost worth the memory
        vars(job).clear()  # the rows and the answers are the caller's
        packings.clear()
        packings[key] = job
    return Sums(job.log_likelihood, bool(job.inexact), counts, new_means, scatters, job.noise_count)
