"""The M steps of the constrained covariance models (Celeux and Govaert, 1995).

Each turns regularised scatters W_k into covariances, in place.
"""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles
from ..compiler.routines import routine
from ..threads.team import for_each
from ..vectors import LONG, add, copy, put, scale, total
from .eigen import decompose, rotate
from .model import Form, Mixture, log_det, trace
from .regularisation import EQUAL, IDENTITY, VARIABLE, Objective, Scratch, factorise

# From the previous M step's answer, a few inner steps raise the objective, which is all EM needs.
_WARM_STEPS = 2


@routine
def _factor_of(objective: Objective, form: Form, matrix: Doubles) -> Doubles:
    """Its precision factor, which is NaN if it has none."""
    scratch = objective.scratch
    if form.is_square:
        if not factorise(objective, matrix, scratch.ones, 1, scratch.covariance, scratch.factor):
            scratch.factor[0] = math.nan
        return scratch.factor
    for j in range(form.width):
        scratch.vector[j] = 1 / math.sqrt(matrix[j])
    return scratch.vector


@routine
def _find_volume(scratch: Scratch, form: Form, factor: Doubles, W: Doubles, k: int) -> None:
    scratch.results[k] = trace(form, factor, W + k * form.cell) / (form.d * scratch.counts[k])


@routine
def _proportional(
    objective: Objective, form: Form, W: Doubles, size: int, previous: Mixture
) -> None:
    """volume_k * C, alternating C = sum(W_k / volume_k) and volume_k = tr(W_k / C) / (d n_k)."""
    scratch, cell, own = objective.scratch, form.cell, objective.form
    volumes, shared, weight = scratch.volumes, scratch.lent, total(scratch.counts, size)
    for k in range(size):  # covariances of one shape have traces in the ratio of their volumes
        volumes[k] = 0.0 if previous.size else 1.0
        for j in range(own.width * (previous.size > 0)):
            volumes[k] += previous.covariances[k * own.cell + j * own.step]
    for step in range(_WARM_STEPS if previous.size else objective.cold_steps):
        put(shared, 0.0, cell)
        for k in range(size):
            add(shared, W + k * cell, 1 / volumes[k] / weight, cell)
        factor, least, most = _factor_of(objective, form, shared), math.inf, 0.0
        for_each(scratch.team, size, size * cell > LONG, _find_volume, scratch, form, factor, W)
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
    objective: Objective, form: Form, W: Doubles, size: int, previous: Mixture
) -> None:
    scratch, cell = objective.scratch, form.cell
    volumes, weight = scratch.volumes, total(scratch.counts, size)
    if objective.shape == VARIABLE:
        for k in range(size):
            volumes[k] = scratch.counts[k]
            if objective.volume == EQUAL:  # det(W)^(1/d)
                volumes[k] = math.exp(
                    log_det(form, _factor_of(objective, form, W + k * cell)) / form.d
                )
        common = total(volumes, size) / weight
        for k in range(size):
            scale(W + k * cell, W + k * cell, common / volumes[k], cell)
    elif objective.volume == VARIABLE:
        _proportional(objective, form, W, size, previous)
    else:
        for k in range(1, size):
            add(W, W + k * cell, 1.0, cell)
        scale(W, W, 1 / weight, cell)
        for k in range(1, size):
            copy(W + k * cell, W, cell)


@routine
def _find_shared_axes(objective: Objective, previous: Mixture, out: Mixture) -> None:
    """One set of axes for all, improved by plane rotations; and each scatter along them."""
    scratch, size, d, cell = objective.scratch, out.size, objective.form.d, objective.form.cell
    job = scratch.rotation
    if previous.size and previous.has_axes:
        copy(out.axes, previous.axes, cell)
    else:  # covariances in this model share their axes with any uneven blend of them
        put(scratch.lent, 0.0, cell)
        for k in range(size):
            if previous.size:
                add(scratch.lent, previous.covariances + k * cell, math.sqrt(2 + k), cell)
            else:
                add(scratch.lent, scratch.regularised + k * cell, 1.0, cell)
        decompose(scratch, scratch.lent, 1, out.axes, 0)
    job.group, job.equal_volumes, job.tolerance = size, objective.volume == EQUAL, 1e-17
    job.sweeps = _WARM_STEPS if previous.size else objective.cold_steps
    rotate(scratch, scratch.regularised, 1, out.axes)
    for at in range(size * d):
        scratch.values[at] = job.turned[at // d * cell + at % d * (d + 1)]


@routine
def _compose(objective: Objective, out: Mixture, k: int) -> None:
    """A covariance from its axes, and its variances along them."""
    scratch, d, cell = objective.scratch, objective.form.d, objective.form.cell
    matrix = scratch.regularised + k * cell
    axes = out.axes + k * cell * (objective.axes == VARIABLE)
    put(matrix, 0.0, cell)
    for i in range(d):
        for j in range(0 if scratch.team.is_stopped else d):
            add(matrix + i * d, axes + j * d, scratch.values[k * d + j] * axes[j * d + i], i + 1)
        for j in range(i):
            matrix[j * d + i] = matrix[i * d + j]


@routine_kernel
def constrain(objective: Objective, previous: Mixture, out: Mixture) -> None:
    form, scratch, size = objective.form, objective.scratch, out.size
    W, cell = scratch.regularised, form.cell
    if objective.axes == IDENTITY or objective.axes == objective.shape:  # no axes need be found
        _volumes_and_shapes(objective, form, W, size, previous)
        return
    if objective.axes == EQUAL:
        _find_shared_axes(objective, previous, out)
    else:  # each on the eigenvectors of its scatter, ranked by their eigenvalues
        is_warm = previous.size and previous.has_axes
        copy(out.axes, previous.axes, size * cell * is_warm)
        decompose(scratch, W, size, out.axes, is_warm)
    out.has_axes = 1
    _volumes_and_shapes(objective, scratch.diagonal, scratch.values, size, previous)
    for_each(scratch.team, size, size * cell > LONG, _compose, objective, out)
