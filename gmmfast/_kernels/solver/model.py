"""The compiled forms of `Layout`, `Stats` and `Mixture`, and what is done with their matrices."""

import math

from ..compiler.records import Doubles, Record, fields
from ..compiler.routines import routine
from ..threads.team import Team
from ..vectors import add, copy, inner, put, total


@fields
class Form(Record):
    """A layout, for d columns."""

    team: Team  # loops of d^3 steps end when it is stopped
    d: int
    width: int  # of a diagonal
    cell: int  # elements in a matrix
    step: int  # along its diagonal
    is_square: int
    is_shared: int
    update: int  # the kernel that factorises it


@fields
class Stats(Record):
    size: int
    log_likelihood: float
    noise: float  # its count
    counts: Doubles
    means: Doubles
    scatters: Doubles


@fields
class Mixture(Record):
    size: int
    is_estimate: int
    has_axes: int
    held: float  # the most of any component: see `update.Update`
    noise: float  # its weight
    log_widths: Doubles  # see `Sweep`; shared, not copied
    weights: Doubles
    log_weights: Doubles
    means: Doubles
    covariances: Doubles
    factors: Doubles
    axes: Doubles


@routine
def matrices(form: Form, size: int) -> int:
    return 1 if form.is_shared else size


@routine
def copy_stats(form: Form, out: Stats, source: Stats) -> None:
    out.size, out.log_likelihood, out.noise = source.size, source.log_likelihood, source.noise
    copy(out.counts, source.counts, source.size)
    copy(out.means, source.means, source.size * form.d)
    copy(out.scatters, source.scatters, matrices(form, source.size) * form.cell)


@routine
def copy_component(form: Form, out: Stats, place: int, source: Stats, k: int) -> None:
    """A shared scatter stays as it is."""
    out.counts[place] = source.counts[k]
    copy(out.means + place * form.d, source.means + k * form.d, form.d)
    if not form.is_shared:
        copy(out.scatters + place * form.cell, source.scatters + k * form.cell, form.cell)


@routine
def copy_mixture(form: Form, out: Mixture, source: Mixture) -> None:
    size, elements = source.size, matrices(form, source.size) * form.cell
    out.size, out.is_estimate, out.has_axes = size, source.is_estimate, source.has_axes
    out.held, out.noise, out.log_widths = source.held, source.noise, source.log_widths
    copy(out.weights, source.weights, size)
    copy(out.log_weights, source.log_weights, size)
    copy(out.means, source.means, size * form.d)
    copy(out.covariances, source.covariances, elements)
    copy(out.factors, source.factors, elements)
    copy(out.axes, source.axes, elements * source.has_axes)


@routine
def narrow(form: Form, out: Doubles, wide: Form, scatters: Doubles, size: int) -> None:
    """The part that `form` keeps of scatters that are one to a component."""
    put(out, 0.0, matrices(form, size) * form.cell)
    for k in range(size):
        source, target = scatters + k * wide.cell, out + (0 if form.is_shared else k * form.cell)
        if form.cell == wide.cell:
            add(target, source, 1.0, form.cell)
        else:
            for j in range(wide.width):
                target[j % form.width] += source[j * wide.step] * (form.width / wide.width)


@routine
def narrow_stats(form: Form, out: Stats, wide: Form, source: Stats) -> None:
    out.size, out.noise = source.size, source.noise
    copy(out.counts, source.counts, source.size)
    copy(out.means, source.means, source.size * form.d)
    narrow(form, out.scatters, wide, source.scatters, source.size)


@routine
def add_outer(form: Form, matrix: Doubles, vector: Doubles, weight: float) -> None:
    """Add weight v v'. Its two halves are rounded alike."""
    d = form.d
    for i in range(d):
        if form.is_square:
            for j in range(d):
                matrix[i * d + j] += weight * (vector[i] * vector[j])
        else:
            matrix[i % form.width] += weight * vector[i] * vector[i] * (form.width / d)


@routine
def log_det(form: Form, factor: Doubles) -> float:
    """Of a covariance, from its precision factor."""
    logs = 0.0
    for j in range(form.width):
        logs += math.log(factor[j * form.step])
    return -2 * logs * (form.d / form.width)


@routine
def trace(form: Form, factor: Doubles, matrix: Doubles) -> float:
    """Of precision @ matrix."""
    d, result = form.d, 0.0
    for i in range(form.width):
        if form.is_square:
            for j in range(0 if form.team.is_stopped else i + 1):
                precision = inner(factor + i * d + i, factor + j * d + i, d - i)
                result += precision * matrix[i * d + j] * (1 if i == j else 2)
        else:
            result += factor[i] * matrix[i] * factor[i]
    return result * (d / form.width)


@routine
def misfit(form: Form, factor: Doubles, scatter: Doubles, count: float) -> float:
    """log det C + trace(inverse(C) S) - d, for C from the factor and rows of covariance S.

    It is -2 times the mean log density of those rows, less a constant; log det S if C is S.
    """
    return log_det(form, factor) + trace(form, factor, scatter) / count - form.d


@routine
def degrees_of(stats: Stats) -> float:
    """Each mean uses up a row."""
    degrees = total(stats.counts, stats.size)
    for k in range(stats.size):
        degrees -= min(stats.counts[k], 1.0)
    return degrees
