"""The M step with a prior, fixed values or noise: the plain one, on other statistics.

The prior (Fraley and Raftery, 2007) is N(mean, C / shrinkage) on each component's mean, and inverse
Wishart (dof, scale) on each covariance C: inverse gamma on each variance, if C is diagonal. Both
add rows to the statistics, so every covariance model's own M step finds the posterior mode.
"""

import math

from ..compiler import Doubles, Kernel, routine
from ..elementary import dot
from ..vectors import add, copy, scale, total
from .algebra import add_outer, log_det, trace, whiten
from .model import LEAST_SHARE, MixtureRecord, StatsRecord, copy_stats, count_behind, matrices
from .regularisation import EQUAL, VARIABLE, ObjectiveRecord, OptionsRecord


@routine
def _share(objective: ObjectiveRecord, size: int) -> float:
    """Of the covariance's prior that falls to each component: they divide it if they share all."""
    is_common = (
        objective.volume == EQUAL and objective.shape != VARIABLE and objective.axes != VARIABLE
    )
    return 1 / size if is_common else 1.0


@routine
def _prior_rows(objective: ObjectiveRecord, size: int) -> float:
    """Its log density has this many times -log det(C) / 2, for each component."""
    layout, dof = objective.layout, objective.options.dof
    rows = dof + layout.d + 1 if layout.is_square else (dof + 2) * layout.width / layout.d
    return 1 + _share(objective, size) * rows


@routine
def is_given(options: OptionsRecord, values: Doubles, at: int) -> int:
    return options.is_fixed and values[at] == values[at]


@routine
def _add_gap(
    objective: ObjectiveRecord, scatter: Doubles, a: Doubles, b: Doubles, weight: float
) -> None:
    """Add weight (a - b)(a - b)'."""
    gap, d = objective.scratch.vector, objective.layout.d
    copy(gap, a, d)
    add(gap, b, -1.0, d)
    add_outer(objective.layout, scatter, gap, weight)


@Kernel
def before(objective: ObjectiveRecord, stats: StatsRecord) -> None:
    """Move each mean to its estimate, with its scatter about that, and add the prior's rows."""
    options, layout, size = objective.options, objective.layout, stats.size
    out, d, cell = options.stats, layout.d, layout.cell
    copy_stats(layout, out, stats)
    for k in range(size):
        count, own, mean = stats.counts[k], stats.means + k * d, out.means + k * d
        scatter = out.scatters + k * layout.stride
        if is_given(options, options.means, k * d):
            copy(mean, options.means + k * d, d)
        elif options.dof:
            for j in range(d):
                mean[j] += (options.mean[j] - own[j]) * (
                    options.shrinkage / (options.shrinkage + count)
                )
        if options.dof or is_given(options, options.means, k * d):
            _add_gap(objective, scatter, own, mean, count)
        if options.dof:
            _add_gap(objective, scatter, options.mean, mean, options.shrinkage)
            add(scatter, options.scale, _share(objective, size) * layout.width / d, cell)
            out.counts[k] += _prior_rows(objective, size)
    for k in range(matrices(layout, size)):  # so that one which `after` replaces cannot fail
        if is_given(options, options.covariances, k * cell):
            out.counts[k] = max(
                out.counts[k], float(objective.rows_needed + (size if layout.is_shared else 0))
            )
            count = count_behind(layout, out, k, total(out.counts, size))
            scale(out.scatters + k * cell, options.covariances + k * cell, count, cell)


@Kernel
def after(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord) -> None:
    """The free weights, and the noise's, share what the fixed ones leave. Fix the covariances."""
    options, layout, size = objective.options, objective.layout, stats.size
    least = LEAST_SHARE * (total(stats.counts, size) + stats.noise)
    noise = max(stats.noise, least) if options.has_noise else 0.0
    left = 1.0
    even = total(stats.counts, size) / size
    free = noise
    for k in range(size):
        out.weights[k] = max(even if options.has_equal_weights else stats.counts[k], least)
        if is_given(options, options.weights, k):
            left -= options.weights[k]
        else:
            free += out.weights[k]
    for k in range(size):
        is_fixed = is_given(options, options.weights, k)
        out.weights[k] = options.weights[k] if is_fixed else out.weights[k] / free * left
        out.log_weights[k] = math.log(out.weights[k])
    out.noise = noise / free * left if noise else 0.0
    out.log_widths = options.log_widths
    for at in range(0, matrices(layout, size) * layout.cell, layout.cell):
        if is_given(options, options.covariances, at):
            copy(out.covariances + at, options.covariances + at, layout.cell)
            copy(out.factors + at, options.factors + at, layout.cell)
            out.shrinkage[at // layout.cell] = 0.0


@Kernel
def evaluate(objective: ObjectiveRecord, mixture: MixtureRecord) -> None:
    options = objective.options
    layout = objective.layout
    size = mixture.size
    cost = 0.0
    gap, whitened = objective.scratch.vector, objective.scratch.vector + layout.d
    for k in range(size if options.dof else 0):
        factor = mixture.factors + k * layout.stride
        mean = mixture.means + k * layout.d
        cost += _prior_rows(objective, size) * log_det(layout, factor)
        copy(gap, mean, layout.d)
        add(gap, options.mean, -1.0, layout.d)
        whiten(layout, whitened, factor, gap)
        cost += options.shrinkage * dot(whitened, whitened, layout.d)
        if k < matrices(layout, size):
            share = 1.0 if layout.is_shared else _share(objective, size)
            cost += share * trace(layout, factor, options.scale) * layout.width / layout.d
    options.log_prior = -cost / 2
