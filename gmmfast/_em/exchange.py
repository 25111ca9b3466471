"""Between the engine's values and the solver's records."""

import numpy as np

from .._kernels import MixtureRecord, StatsRecord, taken
from .._model import Layout, Mixture, Noise, Stats

_ARRAYS = "weights", "means", "covariances", "factors", "log_weights"  # as `Mixture` orders them


def stats_record(stats: Stats) -> StatsRecord:
    """Outside any workspace. The kernels must only read it."""
    arrays = {"counts": stats.counts, "means": stats.means, "scatters": stats.scatters}
    return StatsRecord(size=len(stats.counts), noise=stats.noise, **arrays)


def read_stats(record: StatsRecord, layout: Layout) -> Stats:
    """Large scatters are not copied."""
    size = record.size
    counts, means, scatters = record.counts[:size], record.means[:size], record.scatters[:size]
    return Stats(
        layout, counts.copy(), means.copy(), taken(scatters), record.log_likelihood, record.noise
    )


def load_stats(record: StatsRecord, stats: Stats, lends: bool = False) -> None:
    """If it `lends` the scatters, they are not copied."""
    record.size = size = len(stats.counts)
    record.counts[:size] = stats.counts
    record.means[:size] = stats.means
    if lends:
        record.scatters = stats.scatters
    else:
        record.scatters[:size] = stats.scatters
    record.log_likelihood = stats.log_likelihood
    record.noise = stats.noise
    if stats.tails is not None:
        record.tails[:size] = stats.tails


def read_mixture(
    record: MixtureRecord, layout: Layout, box: np.ndarray | None, copies: bool = True
) -> Mixture:
    """With noise in this box, if there is one."""
    arrays = [getattr(record, name) for name in _ARRAYS]
    weights, means, covariances, factors, logs = map(taken, arrays) if copies else arrays
    axes = taken(record.axes) if record.has_axes else None
    noise = None if box is None else Noise(record.noise, box)
    shrinkage = record.shrinkage[: len(covariances)].repeat(len(weights) // len(covariances))
    more = bool(record.is_estimate), record.floored, axes, None, noise, shrinkage
    dof = found.copy() if (found := record.dof)[0] else None
    return Mixture(layout, weights, means, covariances, factors, logs, *more, dof)


def load_mixture(record: MixtureRecord, mixture: Mixture) -> None:
    record.size = len(mixture.weights)
    record.is_estimate = mixture.is_estimate
    record.has_axes = mixture.axes is not None
    record.floored = mixture.floored
    record.shrinkage[:] = 0 if mixture.shrinkage is None else mixture.shrinkage
    if mixture.dof is not None:
        record.dof[:] = mixture.dof
    if noise := mixture.noise:
        record.set(noise=noise.weight, log_widths=noise.log_widths)
    for name in (*_ARRAYS, "axes") if record.has_axes else _ARRAYS:
        getattr(record, name)[...] = getattr(mixture, name)
