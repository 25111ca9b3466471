"""The M steps of the constrained covariance models (Celeux and Govaert, 1995).

Each turns regularised scatters W_k into covariances, in place.
"""

import math

from ..compiler import Doubles, Kernel, routine
from ..threads.team import for_each
from ..vectors import LONG, add, copy, put, scale, total
from .algebra import log_det, trace
from .model import LayoutRecord, MixtureRecord
from .regularisation import EQUAL, IDENTITY, VARIABLE, ObjectiveRecord, Scratch, factorise
from .rotations import decompose, rotate_all

# From the previous M step's answer, a few inner steps raise the objective, which is all EM needs.
_WARM_STEPS = 2


@routine
def _factor_of(objective: ObjectiveRecord, layout: LayoutRecord, matrix: Doubles) -> Doubles:
    """Its precision factor, which is NaN if it has none."""
    scratch = objective.scratch
    if layout.is_square:
        if not factorise(objective, matrix, scratch.ones, 1, scratch.covariance, scratch.factor):
            scratch.factor[0] = math.nan
        return scratch.factor
    for j in range(layout.width):
        scratch.vector[j] = 1 / math.sqrt(matrix[j])
    return scratch.vector


@routine
def _find_volume(
    scratch: Scratch, layout: LayoutRecord, factor: Doubles, W: Doubles, k: int
) -> None:
    scratch.results[k] = trace(layout, factor, W + k * layout.cell) / (layout.d * scratch.counts[k])


@routine
def _proportional(
    objective: ObjectiveRecord, layout: LayoutRecord, W: Doubles, size: int, previous: MixtureRecord
) -> None:
    """volume_k * C, alternating C = sum(W_k / volume_k) and volume_k = tr(W_k / C) / (d n_k)."""
    scratch, cell, own = objective.scratch, layout.cell, objective.layout
    volumes = scratch.volumes
    shared = scratch.blend
    weight = total(scratch.counts, size)
    for k in range(size):  # covariances of one shape have traces in the ratio of their volumes
        volumes[k] = 0.0 if previous.size else 1.0
        for j in range(own.width if previous.size else 0):
            volumes[k] += previous.covariances[k * own.cell + j * own.step]
    for step in range(_WARM_STEPS if previous.size else objective.cold_steps):
        put(shared, 0.0, cell)
        for k in range(size):
            add(shared, W + k * cell, 1 / volumes[k] / weight, cell)
        factor = _factor_of(objective, layout, shared)
        least = math.inf
        most = 0.0
        for_each(scratch.team, size, size * cell > LONG, _find_volume, scratch, layout, factor, W)
        for k in range(size):
            volume = scratch.results[k]
            least, most = min(least, volume / volumes[k]), max(most, volume / volumes[k])
            volumes[k] = volume
        if step >= _WARM_STEPS and not most > least * (1 + 1e-13):
            break
    for k in range(size):
        scale(W + k * cell, shared, volumes[k], cell)


@routine
def _volumes_and_shapes(
    objective: ObjectiveRecord, layout: LayoutRecord, W: Doubles, size: int, previous: MixtureRecord
) -> None:
    scratch, cell = objective.scratch, layout.cell
    volumes, weight = scratch.volumes, total(scratch.counts, size)
    if objective.shape == VARIABLE:
        for k in range(size):
            volumes[k] = scratch.counts[k]
            if objective.volume == EQUAL:  # det(W)^(1/d)
                volumes[k] = math.exp(
                    log_det(layout, _factor_of(objective, layout, W + k * cell)) / layout.d
                )
        common = total(volumes, size) / weight
        for k in range(size):
            scale(W + k * cell, W + k * cell, common / volumes[k], cell)
    elif objective.volume == VARIABLE:
        _proportional(objective, layout, W, size, previous)
    else:
        for k in range(1, size):
            add(W, W + k * cell, 1.0, cell)
        scale(W, W, 1 / weight, cell)
        for k in range(1, size):
            copy(W + k * cell, W, cell)


@routine
def _find_shared_axes(
    objective: ObjectiveRecord, previous: MixtureRecord, out: MixtureRecord
) -> None:
    """One set of axes for all, improved by plane rotations; and each scatter along them."""
    scratch = objective.scratch
    size = out.size
    d = objective.layout.d
    cell = objective.layout.cell
    job = scratch.rotation
    if previous.size and previous.has_axes:
        copy(out.axes, previous.axes, cell)
    else:  # covariances in this model share their axes with any uneven blend of them
        put(scratch.blend, 0.0, cell)
        for k in range(size):
            if previous.size:
                add(scratch.blend, previous.covariances + k * cell, math.sqrt(2 + k), cell)
            else:
                add(scratch.blend, scratch.regularised + k * cell, 1.0, cell)
        decompose(scratch.rotation, scratch.blend, 1, out.axes, 0)
    job.group = size
    job.equal_volumes = objective.volume == EQUAL
    job.tolerance = 1e-17
    job.sweeps = _WARM_STEPS if previous.size else objective.cold_steps
    job.counts = scratch.counts
    rotate_all(job, scratch.regularised, 1, out.axes)
    for at in range(size * d):
        scratch.rotation.values[at] = job.turned[at // d * cell + at % d * (d + 1)]


@routine
def _compose(objective: ObjectiveRecord, out: MixtureRecord, k: int) -> None:
    """A covariance from its axes, and its variances along them."""
    scratch, d, cell = objective.scratch, objective.layout.d, objective.layout.cell
    matrix = scratch.regularised + k * cell
    axes = out.axes + (k * cell if objective.axes == VARIABLE else 0)
    put(matrix, 0.0, cell)
    for i in range(d):
        for j in range(0 if scratch.team.is_stopped else d):
            add(
                matrix + i * d,
                axes + j * d,
                scratch.rotation.values[k * d + j] * axes[j * d + i],
                i + 1,
            )
        for j in range(i):
            matrix[j * d + i] = matrix[i * d + j]


@Kernel
def constrain(objective: ObjectiveRecord, previous: MixtureRecord, out: MixtureRecord) -> None:
    layout, scratch, size = objective.layout, objective.scratch, out.size
    W, cell = scratch.regularised, layout.cell
    if objective.axes == IDENTITY or objective.axes == objective.shape:  # no axes need be found
        _volumes_and_shapes(objective, layout, W, size, previous)
        return
    if objective.axes == EQUAL:
        _find_shared_axes(objective, previous, out)
    else:  # each on the eigenvectors of its scatter, ranked by their eigenvalues
        is_warm = previous.size and previous.has_axes
        copy(out.axes, previous.axes, size * cell if is_warm else 0)
        decompose(scratch.rotation, W, size, out.axes, is_warm)
    out.has_axes = 1
    _volumes_and_shapes(objective, scratch.diagonal, scratch.rotation.values, size, previous)
    for_each(scratch.team, size, size * cell > LONG, _compose, objective, out)
