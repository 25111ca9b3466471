"""Clusters of components, merged by entropy (Baudry, Raftery, Celeux, Lo and Gottardo, 2010)."""

import math

import numpy as np
from scipy.special import logsumexp

from .._data import Rows, Source, sampling
from .._em import Query, predictions
from .._kernels import threads
from .._kernels.overlap import ROWS_AT_ONCE, Pairs, find_gain

_MOST_ELEMENTS = 1 << 22  # 32 MiB of responsibilities; the work is K times that
_WORK = 60  # multiply-adds that a row takes as long as, for a pair of clusters


def _log_gains(logs: np.ndarray, first: int, seconds: np.ndarray) -> np.ndarray:
    gains = np.empty(len(seconds))
    job = Pairs(logs=logs, n=logs.shape[1], first=first, seconds=seconds, gains=gains)
    threads.run(find_gain, job, len(seconds), _WORK * len(seconds) * logs.shape[1])
    return gains.clip(np.finfo(float).min)  # minus infinity is for pairs that are gone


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
    padding = (0, 0), (0, -logs.shape[1] % ROWS_AT_ONCE)
    logs = np.pad(logs / math.log(2), padding, constant_values=-math.inf)
    gains, numbers = np.full((size, size), -math.inf), np.arange(size)
    owners = numbers.copy()
    for a in range(size - 1):
        gains[a, a + 1 :] = gains[a + 1 :, a] = _log_gains(logs, a, numbers[a + 1 :])
    for _ in range(size - n_clusters):
        allowed = gains
        if is_empty.any() and not is_empty[owners].all():
            allowed = np.where(is_empty[:, None] != is_empty, gains, -math.inf)
        a, b = divmod(int(allowed.argmax()), size)
        owners[owners == b] = a
        logs[a] = np.logaddexp2(logs[a], logs[b])
        is_empty[a] &= is_empty[b]
        is_empty[b] = False
        others = np.flatnonzero((owners == numbers) & (numbers != a))
        gains[b] = gains[:, b] = -math.inf
        gains[a, others] = gains[others, a] = _log_gains(logs, a, others)
    return np.unique(owners, return_inverse=True)[1]
