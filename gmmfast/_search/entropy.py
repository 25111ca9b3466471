"""Clusters of components, merged by entropy (Baudry, Raftery, Celeux, Lo and Gottardo, 2010)."""

import math
from itertools import combinations

import numpy as np
from scipy.special import exprel, logsumexp

from .._data import Rows, Source, sampling
from .._em import Query, predictions

_MOST_ELEMENTS = 1 << 22  # 32 MiB of responsibilities; the work is K times that


def _log_gain(first: np.ndarray, second: np.ndarray) -> float:
    """Of the entropy that a merge removes, from two clusters' logarithms of weight times
    responsibility. Logarithms still rank clusters that are so far apart that it underflows.

    For responsibilities a <= b = a e^g, a row gives a (g + log(1 + e^-g) (1 + e^g)).
    """
    lesser = np.minimum(first, second)
    if (most := lesser.max()) == -math.inf:
        return most
    rows = np.flatnonzero(lesser >= most - 30)  # the others are below rounding
    gap = np.abs(first[rows] - second[rows])
    terms = gap + 1 / exprel(-np.log1p(np.exp(-gap)))
    return most + math.log((np.exp(lesser[rows] - most) * terms).sum())


def clusters(data: Source, query: Query, n_clusters: int) -> np.ndarray:
    """(K,): each component's cluster, numbered in the order of their first components."""
    size = len(query.mixture.weights)
    most = max(_MOST_ELEMENTS // size, 4 * size)
    sample = sampling.everything(data) if data.n <= most else sampling.draw(data, most, 0)
    logs = predictions.per_row(
        Rows(sample.X, None, sample.whole.extras), query
    ).T.copy() * math.log(2)
    logs += np.log(sample.whole.counts()) - logsumexp(logs, 0)
    # A component with no rows removes no entropy, and would outlast the true clusters.
    is_empty = logsumexp(logs[:size], 1) < math.log(0.5 * sample.survey.weight / data.size)
    gains = {(a, b): _log_gain(logs[a], logs[b]) for a, b in combinations(range(size), 2)}
    owners = np.arange(size)
    for _ in range(size - n_clusters):
        a, b = max(gains, key=lambda pair: (is_empty[pair[0]] != is_empty[pair[1]], gains[pair]))
        owners[owners == b] = a
        logs[a] = np.logaddexp(logs[a], logs[b])
        is_empty[a] &= is_empty[b]
        gains = {
            (i, j): _log_gain(logs[i], logs[j]) if a in (i, j) else gain
            for (i, j), gain in gains.items()
            if b not in (i, j)
        }
    return np.unique(owners, return_inverse=True)[1]
