"""A stream's first rows, and the statistics that stand for them in a stored model.

A stored model holds no row. Each component's rows are pooled in a few groups of neighbours, and a
search after loading draws stand-ins from the groups. A group is kept from one save to the next:
pooling the stand-ins again each time would blur the clusters away.
"""

from typing import NamedTuple

import numpy as np

from .._data import INIT_LABELS, Rows, columns
from .._em import imputation, online, passes, predictions
from .._model import Mixture, Stats, queries
from . import kmeans

_LEAST_ROWS = 5  # in a group, unless there are fewer in all
# On the benchmark's families, stored after every batch: with 5 rows to a group, uneven_diag loses
# 0.4 nats a row; with 3 groups to a component, units loses 0.15.
_USUAL_ROWS, _GROUPS_PER_COMPONENT = 25, 24
_MOST_ELEMENTS = 1 << 22  # of all groups' scatters: 32 MiB
# How far apart components count, against rows. With groups that span components, a stream of the
# quality benchmark's shapes that is stored after every batch loses 0.5 nats a row, not 0.00.
_APART = 100


class Groups(NamedTuple):
    stats: Stats  # in a layout by column
    n: int  # rows
    steps: np.ndarray  # (d,): the least spacing of their values; infinite if none, NaN if no value

    def stand_ins(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows with each group's mean and, if they are enough, its covariance; and weights."""
        stats = self.stats
        random = np.random.RandomState(seed)
        parts = []
        sizes = np.ceil(stats.counts / stats.weight * self.n).astype(int)
        covariances = stats.scatters / stats.layout.each(stats.counts)
        for size, mean, covariance in zip(sizes, stats.means, covariances, strict=True):
            z, rank = random.standard_normal((size, len(mean))), min(size - 1, len(mean))
            left, _, right = np.linalg.svd(z - z.mean(0), full_matrices=False)
            z = left[:, :rank] @ right[:rank] * np.sqrt(z.size / max(rank, 1))
            parts.append(mean + queries.correlated(z[None], covariance[None])[0])
        X = np.where(np.isnan(self.steps), np.nan, np.concatenate(parts))
        return X, np.repeat(stats.counts / sizes, sizes)


class WarmUp(NamedTuple):
    """The first rows, kept until there are enough to start well from."""

    rows: np.ndarray  # (m, d)
    weights: np.ndarray  # (m,)
    searched: int  # rows that there were at the last search for a start
    seed: int  # of those searches
    groups: Groups | None = None  # of the rows before these, if the model was stored

    @property
    def n(self) -> int:
        return len(self.rows) + (self.groups.n if self.groups else 0)

    def extended(self, X: np.ndarray, weights: np.ndarray, decay: float) -> "WarmUp":
        """However short the half-life, no kept row may vanish beside the newest."""
        least, groups = 1e-9 * weights.max(), self.groups
        if groups:
            groups = groups._replace(
                stats=groups.stats.scaled(max(decay, least / groups.stats.weight))
            )
        weights = np.append(np.maximum(self.weights * decay, least), weights)
        return self._replace(rows=np.concatenate([self.rows, X]), weights=weights, groups=groups)

    def all_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """And their weights. Any stand-ins come first."""
        if not self.groups:
            return self.rows, self.weights
        X, weights = self.groups.stand_ins(self.seed)
        return np.concatenate([X, self.rows]), np.append(weights, self.weights)

    def steps(self) -> np.ndarray:
        """As `Groups.steps`, of all the rows. Stand-ins would show no resolution."""
        gaps = np.diff(np.sort(self.rows, axis=0), axis=0)
        steps = np.min(gaps, axis=0, where=gaps > 0, initial=np.inf)
        steps[np.isnan(self.rows).all(0)] = np.nan
        return np.fmin(steps, self.groups.steps) if self.groups else steps

    def grouped(self, mixture: Mixture) -> Groups:
        """Of all the rows. Until the next search, new rows join the nearest group."""
        old, random = self.groups, np.random.RandomState(self.seed)
        if old and not len(self.rows):
            return old
        if old and (self.searched > old.n or np.isnan(old.steps).any()):
            old = None
        X, weights = (self.rows, self.weights) if old else self.all_rows()
        query = predictions.Query(mixture, predictions.PROBABILITIES)
        X = imputation.draws(Rows(X), query, 1, random)[:, 0]
        located = _located(np.concatenate([X, old.stats.means]) if old else X, mixture)
        centres = located[len(X) :] if old else _centres(located, mixture, random)
        labels = kmeans.assign(Mixture.around(centres), located[: len(X)])[0]
        rows = Rows(X, weights, {INIT_LABELS: labels})
        stats = passes.label_stats(rows, INIT_LABELS, len(centres), mixture.layout.by_column)
        if old:  # early groups mix clusters, and must fade
            seen = online.Seen(old.stats.weight)
            stats = Stats.merge(*online.weighted(old.stats, stats, 1.0, seen, rows.survey, 1.0))
        return Groups(stats.take(np.flatnonzero(stats.counts)), self.n, self.steps())


def _located(X: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Each row beside its component's mean, in the columns' own units."""
    means = mixture.means[predictions.of_rows(X, mixture, predictions.LABELS)]
    return np.hstack([X, _APART * means]) / np.tile(columns.measure(X).units, 2)


def _centres(X: np.ndarray, mixture: Mixture, random: np.random.RandomState) -> np.ndarray:
    """Of k-means, less those that have too few rows."""
    size = len(mixture.weights)
    most = min(_GROUPS_PER_COMPONENT * size, _MOST_ELEMENTS // mixture.covariances[0].size)
    count = max(min(len(X) // _USUAL_ROWS, most), min(len(X) // _LEAST_ROWS, size), 1)
    centres = kmeans.kmeans(Rows(X), count, random, 10)
    sizes = np.bincount(kmeans.assign(Mixture.around(centres), X)[0], minlength=count)
    return centres[sizes >= min(_LEAST_ROWS, sizes.max())]
