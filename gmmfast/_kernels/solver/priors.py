"""The M step with a prior, fixed values or noise: the plain one, on other statistics.

The prior (Fraley and Raftery, 2007) is N(mean, C / shrinkage) on each component's mean, and inverse
Wishart (dof, scale) on each covariance C: inverse gamma on each variance, if C is diagonal. Both
add rows to the statistics, so every covariance model's own M step finds the posterior mode.
"""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles
from ..compiler.routines import routine
from ..elementary import dot
from ..vectors import add, copy, put, scale, total
from .model import Form, Mixture, Stats, add_outer, copy_stats, log_det, matrices, trace
from .regularisation import EQUAL, LEAST_SHARE, VARIABLE, Knowledge, Objective


@routine
def _share(objective: Objective, size: int) -> float:
    """Of the covariance's prior that falls to each component: they divide it if they share all."""
    is_common = (
        objective.volume == EQUAL and objective.shape != VARIABLE and objective.axes != VARIABLE
    )
    return 1 / size if is_common else 1.0


@routine
def _prior_rows(objective: Objective, size: int) -> float:
    """Its log density has this many times -log det(C) / 2, for each component."""
    form, dof = objective.form, Knowledge(objective.knowledge).dof
    rows = dof + form.d + 1 if form.is_square else (dof + 2) * form.width / form.d
    return 1 + _share(objective, size) * rows


@routine
def _is_given(knowledge: Knowledge, values: Doubles, at: int) -> int:
    return knowledge.is_fixed and values[at] == values[at]


@routine
def _add_gap(objective: Objective, scatter: Doubles, a: Doubles, b: Doubles, weight: float) -> None:
    """Add weight (a - b)(a - b)'."""
    gap, d = objective.scratch.vector, objective.form.d
    copy(gap, a, d)
    add(gap, b, -1.0, d)
    add_outer(objective.form, scatter, gap, weight)


@routine_kernel
def before(objective: Objective, stats: Stats) -> None:
    """Move each mean to its estimate, with its scatter about that, and add the prior's rows."""
    known, form, size = Knowledge(objective.knowledge), objective.form, stats.size
    out, d, cell = known.stats, form.d, form.cell
    copy_stats(form, out, stats)
    for k in range(size):
        count, own, mean = stats.counts[k], stats.means + k * d, out.means + k * d
        scatter = out.scatters + (0 if form.is_shared else k * cell)
        if _is_given(known, known.means, k * d):
            copy(mean, known.means + k * d, d)
        elif known.dof:
            for j in range(d):
                mean[j] += (known.mean[j] - own[j]) * (known.shrinkage / (known.shrinkage + count))
        if known.dof or _is_given(known, known.means, k * d):
            _add_gap(objective, scatter, own, mean, count)
        if known.dof:
            _add_gap(objective, scatter, known.mean, mean, known.shrinkage)
            add(scatter, known.scale, _share(objective, size) * form.width / d, cell)
            out.counts[k] += _prior_rows(objective, size)
    for k in range(matrices(form, size)):  # so that one which `after` replaces cannot fail
        if _is_given(known, known.covariances, k * cell):
            out.counts[k] = max(out.counts[k], float(objective.needed + size * form.is_shared))
            count = total(out.counts, size) if form.is_shared else out.counts[k]
            scale(out.scatters + k * cell, known.covariances + k * cell, count, cell)


@routine_kernel
def after(objective: Objective, stats: Stats, out: Mixture) -> None:
    """The free weights, and the noise's, share what the fixed ones leave. Fix the covariances."""
    known, form, size = Knowledge(objective.knowledge), objective.form, stats.size
    least = LEAST_SHARE * (total(stats.counts, size) + stats.noise)
    noise = max(stats.noise, least) * known.has_noise
    left = 1.0
    even = total(stats.counts, size) / size
    free = noise
    for k in range(size):
        out.weights[k] = max(even if known.has_equal_weights else stats.counts[k], least)
        if _is_given(known, known.weights, k):
            left -= known.weights[k]
        else:
            free += out.weights[k]
    for k in range(size):
        is_given = _is_given(known, known.weights, k)
        out.weights[k] = known.weights[k] if is_given else out.weights[k] / free * left
        out.log_weights[k] = math.log(out.weights[k])
    out.noise, out.log_widths = noise / free * left if noise else 0.0, known.log_widths
    for at in range(0, matrices(form, size) * form.cell, form.cell):
        if _is_given(known, known.covariances, at):
            copy(out.covariances + at, known.covariances + at, form.cell)
            copy(out.factors + at, known.factors + at, form.cell)


@routine
def _squared_distance(form: Form, factor: Doubles, a: Doubles, b: Doubles, y: Doubles) -> float:
    d = form.d
    put(y, 0.0, d)
    for i in range(d):
        if form.is_square:
            add(y, factor + i * d, a[i] - b[i], d)
        else:
            y[i] = factor[i % form.width] * (a[i] - b[i])
    return dot(y, y, d)


@routine_kernel
def evaluate(objective: Objective, mixture: Mixture) -> None:
    known, form, size, cost = Knowledge(objective.knowledge), objective.form, mixture.size, 0.0
    for k in range(size if known.dof else 0):
        factor = mixture.factors + (0 if form.is_shared else k * form.cell)
        mean = mixture.means + k * form.d
        cost += _prior_rows(objective, size) * log_det(form, factor)
        cost += known.shrinkage * _squared_distance(
            form, factor, mean, known.mean, objective.scratch.vector
        )
        if k < matrices(form, size):
            share = 1.0 if form.is_shared else _share(objective, size)
            cost += share * trace(form, factor, known.scale) * form.width / form.d
    known.log_prior = -cost / 2
