"""Moves that EM cannot make: split components, and merge others to pay for them."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import xlogy

from ..._kernels.axes import eigen
from .. import em, predictions
from ..data import sampling
from ..data.sources import Block, Rows, Source
from ..mixture import Mixture, diagonals, log_dets, per_component, squared
from ..pace import Pace
from ..passes import accumulate
from ..ranking import Evidence, Ranking
from ..stats import Stats, outer
from ..updates.likelihood import LEAST_SHARE, Likelihood
from .subsample import Sample

_GROWN_STEPS = 6  # with 4, one fit in two misses a cluster of a 10 x 10 grid
_NEIGHBOURS = 5
_MERGES = 3


def free_objective(objective: Likelihood) -> Likelihood:
    """Maximum likelihood in the layout that gives every component its own covariance."""
    return Likelihood(objective.covariance.freed(), objective.regulariser)


def long_axes(mixture: Mixture, noise: np.random.RandomState) -> np.ndarray:
    """(K, d): one sd along the direction in which each component is widest for the mixture.

    Along a random direction, the quality benchmark's uneven goes from 0 nats to 96.
    """
    covariances, (n_components, d) = mixture.covariances, mixture.means.shape
    if not mixture.is_square:
        typical = np.exp((mixture.weights[:, None] * np.log(covariances)).sum(0))
        width = np.sqrt(covariances) * np.ones(d)
        direction = noise.standard_normal((n_components, d)) * (covariances / typical) ** 2
        return width * direction / np.sqrt(np.square(direction).sum(1, keepdims=True))
    precisions = squared(mixture.factors)
    # Traces level the components, so that no narrow one sets the typical shape alone.
    pooled = np.einsum("k,kij->ij", mixture.weights, covariances)
    typical = np.einsum(
        "k,kij->ij", mixture.weights / np.einsum("kij,ij->k", precisions, pooled), precisions
    )
    axes = noise.standard_normal((n_components, d)) * np.sqrt(diagonals(covariances))
    for _ in range(4):  # power iteration on covariance @ typical precision
        axes = np.einsum("kij,kj->ki", covariances, np.einsum("ij,kj->ki", typical, axes))
        axes /= np.abs(axes).max(1, keepdims=True)
    return axes / np.sqrt(np.square(np.einsum("ki,kij->kj", axes, mixture.factors)).sum(1))[:, None]


def principal_axes(covariances: np.ndarray, d: int) -> np.ndarray:
    """(K, d): one sd along the first principal axis of the correlations; if there are none, along
    a diagonal."""
    axes = np.sqrt(diagonals(covariances)) * np.ones(d)
    if covariances.ndim == 2:
        return axes * np.random.RandomState(0).choice([-1, 1], axes.shape) / np.sqrt(d)
    values, vectors = eigen(covariances / outer(axes, covariances))
    return axes * vectors[:, 0] * np.sqrt(values[:, :1])


def split(stats: Stats, parents: np.ndarray, axes: np.ndarray) -> Stats:
    """Halve each parent along its axis; the second halves follow the other components."""
    grown = stats.take(np.concatenate([np.arange(len(stats.counts)), parents]))
    halves = np.concatenate([parents, np.arange(len(stats.counts), len(grown.counts))])
    steps = 0.8 * np.concatenate([axes, -axes])  # the mean of half a Gaussian
    grown.counts[halves] /= 2
    grown.means[halves] += steps
    between = outer(steps, grown.scatters) * per_component(grown.counts[halves], grown.scatters)
    scatters = grown.scatters[halves] / 2
    # The axis is of the regularised covariance: where that holds it up, there is nothing to take.
    room = (diagonals(between) <= 0.7 * diagonals(scatters)).all(1)
    grown.scatters[halves] = scatters - between * per_component(room, scatters)
    return grown


def _block_overlap(mixture: Mixture, block: Block) -> np.ndarray:
    """(2, K, K): how often two components are a row's likeliest pair; the entropy between them."""
    joints = predictions.per_row(Rows(block.X), predictions.Question(mixture, "joints"))
    rows, size = np.arange(len(joints)), len(mixture.weights)
    first = joints.argmax(1)
    peak, joints[rows, first] = joints[rows, first], -np.inf
    second = joints.argmax(1)
    gap = np.minimum(peak - joints[rows, second], 100) * np.log(2)
    odds = np.exp(-gap)
    entropy = np.log1p(odds) + gap * odds / (1 + odds)
    weights, pair = 1.0 if block.weights is None else block.weights, first * size + second
    sums = [np.bincount(pair, weights * v, size * size) for v in (np.ones(len(rows)), entropy)]
    return np.reshape(sums, (2, size, size))


def _overlap(data: Source, mixture: Mixture) -> np.ndarray:
    rows = max(256, (1 << 18) // len(mixture.weights))
    return data.reduce(partial(_block_overlap, mixture), operator.add, rows)


def _worth(stats: Stats, evidence: Evidence, ranking: Ranking, among: Stats) -> np.ndarray:
    """Each component's part of the expected complete log-likelihood, less what it did not earn."""
    counts, d = np.maximum(stats.counts, LEAST_SHARE), stats.means.shape[1]
    _, factors, held = ranking.regulariser.factorise(stats.scatters, counts)
    per_row = np.log(counts) - (log_dets(factors, d) - held) / 2
    return counts * per_row - ranking.unearned(factors, stats, evidence, among)


def _merged_down(
    stats: Stats, evidence: Evidence, ranking: Ranking, overlap: np.ndarray, n_components: int
) -> tuple[Stats, np.ndarray]:
    """Merge the cheapest neighbours until `n_components` remain. Also returns who went where."""
    overlap, home = overlap + overlap.swapaxes(1, 2), np.arange(len(stats.counts))
    rows, among = evidence.rows, stats
    while (size := len(stats.counts)) > n_components:
        (meetings, entropy), every = overlap, np.arange(size)
        meetings[every, every] = -1
        nearest = np.argsort(-meetings, 1, kind="stable")[:, : min(_NEIGHBOURS, size - 1)]
        pairs = np.minimum(every[:, None], nearest) * size + np.maximum(every[:, None], nearest)
        a, b = np.divmod(np.unique(pairs), size)
        both = stats.take(a).merge(stats.take(b))
        pool = Stats(0.0, False, *map(np.concatenate, zip(stats[2:], both[2:], strict=True)))
        rows = np.concatenate([rows, rows[a] + rows[b]])
        worth = _worth(pool, evidence._replace(rows=rows), ranking, among)
        costs = (
            worth[a] + worth[b] - worth[size:] + entropy[a, b]
        )  # without entropy, shapes: 0 to 5
        # Half of the merges that remain, on disjoint pairs; then the prices are out of date.
        source, goes_to, wanted = every.copy(), every.copy(), (size - n_components + 1) // 2
        for pair in np.argsort(costs, kind="stable")[: 2 * wanted - 1].tolist():
            if wanted and source[a[pair]] == a[pair] and source[b[pair]] == b[pair]:
                source[[a[pair], b[pair]]], goes_to[b[pair]] = size + pair, a[pair]
                overlap[:, a[pair]] += overlap[:, b[pair]]
                overlap[:, :, a[pair]] += overlap[:, :, b[pair]]
                wanted -= 1
        kept = goes_to == every
        stats, rows, overlap = (
            pool.take(source[kept]),
            rows[source[kept]],
            overlap[:, kept][:, :, kept],
        )
        home = (np.cumsum(kept) - 1)[goes_to[home]]
    return stats, home


def regrouped(
    sample: Sample, ranking: Ranking, fit: em.Fit, random: np.random.RandomState
) -> Stats | None:
    """Split every component, let EM settle, and merge back to K.

    A component over two clusters stays split, and two on one cluster are merged, as many at once
    as there are. None if the merges only undid the splits.
    """
    free, (n_components, d) = (
        Likelihood(ranking.model.freed(), ranking.regulariser),
        fit.mixture.means.shape,
    )
    stats, data = fit.stats, sample.rows
    if stats is None or free.layout != ranking.model.layout:
        stats = accumulate(data, fit.mixture, free.layout)
    rows = sample.evidence(ranking, fit.mixture, stats).rows
    parents = np.flatnonzero(rows >= 2 * free.covariance.rows_needed(d) + 2)
    if not len(parents):
        return None
    axes = long_axes(free.update(stats), random)[parents]
    grown = em.run(data, free, free.update(split(stats, parents, axes)), Pace(0.0), _GROWN_STEPS)
    stats, overlap = accumulate(data, grown.mixture), _overlap(data, grown.mixture)
    evidence = sample.evidence(ranking, grown.mixture, stats)
    merged, home = _merged_down(stats, evidence, ranking.freed(), overlap, n_components)
    if np.array_equal(home, np.concatenate([np.arange(n_components), parents])):
        return None
    return merged.narrowed(ranking.model.layout)


def parted_twins(data: Source, objective: Likelihood, fit: em.Fit) -> Stats | None:
    """Components that coincide are a saddle, which EM leaves slowly or never: push them apart.

    None if no two are within a fifth of a standard deviation in mean and spread.
    """
    mixture, stats = fit.mixture, fit.stats
    assert stats is not None
    spreads = np.sqrt(diagonals(mixture.covariances)) * np.ones(mixture.means.shape)
    twins, free = [], stats.counts * (data.size / data.survey.weight) >= 4
    for a in np.flatnonzero(free[:-1]):
        gaps = np.abs(mixture.means[a + 1 :] - mixture.means[a]) + np.abs(
            spreads[a + 1 :] - spreads[a]
        )
        close = np.flatnonzero(((gaps / spreads[a]).max(1) < 0.2) & free[a + 1 :])
        if free[a] and len(close):
            twins.append((a, a + 1 + close[0]))
            free[twins[-1][1]] = False
    if not twins:
        return None
    firsts, seconds = np.transpose(twins)
    unconstrained = free_objective(objective)
    if unconstrained.layout != objective.layout:
        stats = accumulate(data, mixture, unconstrained.layout)
    pairs = stats.take(firsts).merge(stats.take(seconds))
    axes = principal_axes(unconstrained.update(pairs).covariances, data.d)
    halves, stats = split(pairs, np.arange(len(twins)), axes), stats.take(np.arange(len(free)))
    for field, value in zip(stats[2:], halves[2:], strict=True):
        field[np.concatenate([firsts, seconds])] = value
    return stats.narrowed(objective.layout)


def _merges(data: Source, objective: Likelihood, fit: em.Fit) -> Iterator[Stats]:
    """With one of a pair emptied into the other, for the pairs that share rows the most."""
    assert fit.stats is not None
    stats, sample = fit.stats, sampling.draw(data, 4096, 0)
    counts = stats.counts * (sample.survey.weight / data.survey.weight)
    entropy = _overlap(sample, fit.mixture)[1]
    # The entropy between two components, over what it would be if they were the same.
    both = counts[:, None] + counts
    most = xlogy(both, both) - xlogy(counts, counts) - xlogy(counts, counts)[:, None]
    shared = np.triu(entropy + entropy.T, 1) / (most + 1)
    live = stats.counts > 0.5
    shared[~live] = shared[:, ~live] = 0
    for pair in np.argsort(-shared, axis=None, kind="stable")[:_MERGES]:
        if shared.flat[pair] > 0.01:
            yield stats.emptied(*divmod(int(pair), len(counts)))


def escapes(data: Source, objective: Likelihood, fit: em.Fit) -> Iterator[Stats]:
    """Statistics to try once EM has come to rest."""
    if (stats := parted_twins(data, objective, fit)) is not None:
        yield stats
    if objective.empties_components:
        yield from _merges(data, objective, fit)
