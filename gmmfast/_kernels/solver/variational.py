"""The update and the bound of variational Bayes (Bishop, 2006, section 10.2).

The E step is the ordinary one, with other constants in place of the log weights.
"""

import math

from ..compiler import Doubles, Kernel, routine
from ..gamma import log_gamma
from ..vectors import add, copy, inner, scale, total
from .algebra import add_outer, log_det, trace, whiten
from .caps import cap_floors
from .model import LEAST_SHARE, MixtureRecord, StatsRecord, matrices
from .posterior import VariationalRecord, find_log_weights
from .regularisation import ObjectiveRecord, factorise, use_floor


@routine
def _update_counts(
    job: VariationalRecord, stats: StatsRecord, is_shared: int, out: Doubles
) -> None:
    """The weights go in `out`. A tied posterior is the average of the components'."""
    posterior, size = job.posterior, stats.size
    weight = total(stats.counts, size)
    later = 0.0
    for k in range(size - 1, -1, -1):
        count = max(stats.counts[k], LEAST_SHARE * weight)
        out[k] = count / weight
        posterior.concentration[k] = count + (1.0 if posterior.is_process else job.concentration)
        posterior.concentration[size + k] = job.concentration + later
        posterior.mean_precision[k] = job.mean_precision + count
        posterior.degrees[k] = job.degrees + (weight / size if is_shared else count)
        later += count
    find_log_weights(posterior)


@routine
def _update(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord) -> None:
    job, layout, size = objective.variational, objective.layout, stats.size
    posterior, offset, d = job.posterior, objective.scratch.vector, layout.d
    weight = total(stats.counts, size)
    share = 1 / size if layout.is_shared else 1.0
    out.size = size
    out.floored = math.inf
    _update_counts(job, stats, layout.is_shared, out.weights)
    copy(out.log_weights, posterior.log_weights, size)
    scale(out.covariances, stats.scatters, share, matrices(layout, size) * layout.cell)
    copy(out.means, stats.means, size * d)
    for k in range(size):
        pull = job.mean_precision / posterior.mean_precision[k]
        copy(offset, stats.means + k * d, d)
        add(offset, job.mean, -1.0, d)
        add(out.means + k * d, offset, -pull, d)
        between = out.weights[k] * weight * pull * share
        add_outer(layout, out.covariances + k * layout.stride, offset, between)
    for k in range(matrices(layout, size)):
        scatter = out.covariances + k * layout.cell
        add(scatter, job.scatter, 1.0, layout.cell)
        # scikit-learn adds its number to the rows' covariance, not to the posterior's.
        rows = weight * (share if layout.is_shared else out.weights[k])
        for j in range(0 if objective.clamps else layout.width):
            scatter[j * layout.step] += rows * objective.floor[j]
    objective.has_caps = 0
    if not objective.is_running:
        cap_floors(objective, stats)
    use_floor(objective, objective.clamps)
    count, scatters = matrices(layout, size), out.covariances
    job.is_definite = factorise(
        objective, scatters, posterior.degrees, count, scatters, out.factors
    )


@Kernel
def update(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord) -> None:
    _update(objective, stats, out)


@routine
def _entropy(objective: ObjectiveRecord, mixture: MixtureRecord, stats: StatsRecord) -> float:
    """It needs no pass: sum r log r = sum_k (N_k c_k - tr(P_k S_k) / 2) - sum_i log p_i, with c_k
    the E step's constant and S_k the scatter about the E step's mean."""
    layout, d = objective.layout, objective.layout.d
    gap, whitened = objective.scratch.vector, objective.scratch.vector + d
    nats = stats.log_likelihood
    for k in range(stats.size):
        factor = mixture.factors + k * layout.stride
        copy(gap, stats.means + k * d, d)
        add(gap, mixture.means + k * d, -1.0, d)
        whiten(layout, whitened, factor, gap)
        cost = inner(whitened, whitened, d) + log_det(layout, factor) + d * math.log(2 * math.pi)
        nats += stats.counts[k] * (cost / 2 - mixture.log_weights[k])
        if k < matrices(layout, stats.size):
            nats += trace(layout, factor, stats.scatters + k * layout.cell) / 2
    return nats


@Kernel
def evaluate(objective: ObjectiveRecord, mixture: MixtureRecord, stats: StatsRecord) -> None:
    """The evidence bound after the update, less its constant terms, as scikit-learn has it."""
    job, layout, size = objective.variational, objective.layout, stats.size
    posterior, d = job.posterior, layout.d
    taken, left = posterior.concentration, posterior.concentration + size
    nats = _entropy(objective, mixture, stats)
    _update(objective, stats, job.updated)
    for k in range(size):
        degrees = posterior.degrees[k]
        raised = objective.scratch.update.floored[0 if layout.is_shared else k] * d / layout.width
        volume = log_det(layout, job.updated.factors + k * layout.stride)
        nats += degrees * (raised - volume - d * math.log(degrees / 2)) / 2
        for j in range(d):
            nats += log_gamma((degrees - j) / 2)
        nats += log_gamma(taken[k]) - d / 2 * math.log(posterior.mean_precision[k])
        if posterior.is_process:
            nats += log_gamma(left[k]) - log_gamma(taken[k] + left[k])
    if not posterior.is_process:
        nats -= log_gamma(total(taken, size))
    job.bound = nats if job.is_definite else -math.inf
