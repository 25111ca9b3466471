"""Telling clusters from clutter before there is a model, by the distance to a row's neighbours
(Byers and Raftery, 1998)."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from .._data import Rows, Summary, sampling

# How much clutter there is, is not known. Too small a core loses a diffuse cluster, and too large a
# one draws k-means to the clutter.
_CORES = 0.98, 0.75, 0.45, 0.15
_NEIGHBOURS = 12  # or a quarter of a cluster's rows, if that is less
_LEAST_ROWS, _ROWS_PER_COMPONENT = 2048, 40  # of the sample


def cores(summary: Summary, size: int) -> Iterator[tuple[Rows, float]]:
    """Ever fewer of a sample's rows, where they lie densest; and the weight of the rest."""
    sample = sampling.draw(summary.complete, max(_LEAST_ROWS, _ROWS_PER_COMPONENT * size), 0)
    X, weights = (sample.X - summary.columns.middles) / summary.columns.units, sample.whole.counts()
    count = min(max(sample.n // (4 * size), 2), _NEIGHBOURS, sample.n)
    distances, neighbours = KDTree(X).query(X, [*range(1, count + 1)])
    volumes = sample.d * np.log(np.maximum(distances[:, -1], 1e-300))
    order = np.argsort(volumes - np.log(weights[neighbours].sum(1)), kind="stable")
    totals = weights[order].cumsum()
    for share in _CORES:
        kept = np.sort(order[: max(np.searchsorted(totals, share * totals[-1]) + 1, size)])
        yield Rows(sample.X[kept], weights[kept]), (1 - share) * totals[-1]
