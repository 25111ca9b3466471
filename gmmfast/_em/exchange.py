"""Between the engine's values and the solver's records."""

import numpy as np

from .._kernels import MixtureRecord, StatsRecord
from .._model import Layout, Mixture, Noise, Stats

_ARRAYS = "weights", "means", "covariances", "factors", "log_weights"  # as `Mixture` orders them


def stats_record(stats: Stats) -> StatsRecord:
    """Outside any workspace. The kernels must only read it."""
    arrays = {"counts": stats.counts, "means": stats.means, "scatters": stats.scatters}
    return StatsRecord(size=len(stats.counts), noise=stats.noise, **arrays)


def read_stats(record: StatsRecord, layout: Layout) -> Stats:
    size = record.size
    counts, means, scatters = record.counts[:size], record.means[:size], record.scatters[:size]
    return Stats(
        layout, counts.copy(), means.copy(), scatters.copy(), record.log_likelihood, record.noise
    )


def load_stats(record: StatsRecord, stats: Stats) -> None:
    record.size = size = len(stats.counts)
    record.counts[:size] = stats.counts
    record.means[:size] = stats.means
    record.scatters[:size] = stats.scatters
    record.log_likelihood = stats.log_likelihood
    record.noise = stats.noise


def read_mixture(
    record: MixtureRecord, layout: Layout, box: np.ndarray | None, copies: bool = True
) -> Mixture:
    """With noise in this box, if there is one."""
    arrays = [getattr(record, name) for name in _ARRAYS]
    weights, means, covariances, factors, logs = [a.copy() for a in arrays] if copies else arrays
    axes = record.axes.copy() if record.has_axes else None
    noise = None if box is None else Noise(record.noise, box)
    more = bool(record.is_estimate), record.floored, axes, None, noise
    return Mixture(layout, weights, means, covariances, factors, logs, *more)


def load_mixture(record: MixtureRecord, mixture: Mixture) -> None:
    record.size = len(mixture.weights)
    record.is_estimate = mixture.is_estimate
    record.has_axes = mixture.axes is not None
    record.floored = mixture.floored
    if noise := mixture.noise:
        record.set(noise=noise.weight, log_widths=noise.log_widths)
    for name in (*_ARRAYS, "axes") if record.has_axes else _ARRAYS:
        getattr(record, name)[...] = getattr(mixture, name)
