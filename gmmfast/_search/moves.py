"""Moves that EM cannot make: split components, and merge others to pay for them."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import xlogy

from .._data import sampling
from .._data.sources import Block, Source
from .._em import loop, predictions
from .._em.loop import Fit
from .._em.objective import LEAST_SHARE
from .._em.problem import Problem
from .._em.stopping import StoppingRule
from .._kernels.axes import eigen
from .._model.mixture import Mixture
from .._model.stats import Stats
from . import ranking
from .ranking import Evidence
from .subsample import Sample

_GROWN_STEPS = 6  # with 4, one fit in two misses a cluster of a 10 x 10 grid
_NEIGHBOURS = 5  # that each component is priced against, so that the pairs grow only as K
_MERGES = 3  # that the Bayesian class tries before it rests


def long_axes(mixture: Mixture, noise: np.random.RandomState) -> np.ndarray:
    """(K, d): one sd along the direction in which each component is widest for the mixture.

    Along a random direction, the quality benchmark's uneven goes from 0 nats to 96.
    """
    covariances, (n_components, d) = mixture.covariances, mixture.means.shape
    if not mixture.layout.is_square:
        typical = np.exp((mixture.weights[:, None] * np.log(covariances)).sum(0))
        width = np.sqrt(covariances) * np.ones(d)
        direction = noise.standard_normal((n_components, d)) * (covariances / typical) ** 2
        return width * direction / np.sqrt(np.square(direction).sum(1, keepdims=True))
    precisions = mixture.layout.squared(mixture.factors)
    # Traces level the components, so that no narrow one sets the typical shape alone.
    pooled = np.einsum("k,kij->ij", mixture.weights, covariances)
    typical = np.einsum(
        "k,kij->ij", mixture.weights / np.einsum("kij,ij->k", precisions, pooled), precisions
    )
    axes = noise.standard_normal((n_components, d)) * np.sqrt(mixture.variances())
    for _ in range(4):  # power iteration on covariance @ typical precision
        axes = np.einsum("kij,kj->ki", covariances, np.einsum("ij,kj->ki", typical, axes))
        axes /= np.abs(axes).max(1, keepdims=True)
    return axes / np.sqrt(np.square(np.einsum("ki,kij->kj", axes, mixture.factors)).sum(1))[:, None]


def principal_axes(mixture: Mixture) -> np.ndarray:
    """(K, d): one sd along the first principal axis of the correlations; if there are none, along
    a diagonal."""
    layout, d = mixture.layout, mixture.means.shape[1]
    axes = np.sqrt(mixture.variances()) * np.ones(d)
    if not layout.is_square:
        return axes * np.random.RandomState(0).choice([-1, 1], axes.shape) / np.sqrt(d)
    values, vectors = eigen(mixture.covariances / layout.outer(axes))
    return axes * vectors[:, 0] * np.sqrt(values[:, :1])


def split(stats: Stats, parents: np.ndarray, axes: np.ndarray) -> Stats:
    """Halve each parent along its axis; the second halves follow the other components."""
    grown = stats.take(np.concatenate([np.arange(len(stats.counts)), parents]))
    halves = np.concatenate([parents, np.arange(len(stats.counts), len(grown.counts))])
    steps = 0.8 * np.concatenate([axes, -axes])  # the mean of half a Gaussian
    grown.counts[halves] /= 2
    grown.means[halves] += steps
    layout = stats.layout
    between = layout.outer(steps) * layout.each(grown.counts[halves])
    scatters = grown.scatters[halves] / 2
    # The axis is of the regularised covariance: where that holds it up, there is nothing to take.
    room = (layout.diagonals(between) <= 0.7 * layout.diagonals(scatters)).all(1)
    grown.scatters[halves] = scatters - between * layout.each(room)
    return grown


def _block_overlap(mixture: Mixture, block: Block) -> np.ndarray:
    """(2, K, K): how often two components are a row's likeliest pair; the entropy between them."""
    joints = predictions.of_rows(block.X, mixture, predictions.JOINTS)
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


def _worth(problem: Problem, stats: Stats, evidence: Evidence, among: Stats) -> np.ndarray:
    """Each component's part of the expected complete log-likelihood, less what it did not earn."""
    counts, d = np.maximum(stats.counts, LEAST_SHARE), stats.means.shape[1]
    found = stats.layout.factorise(stats.scatters, counts, problem.objective.regulariser)
    per_row = np.log(counts) - (stats.layout.log_dets(found.factors, d) - found.held) / 2
    return counts * per_row - ranking.unearned(problem, found.factors, stats, evidence, among)


def _merged_down(
    problem: Problem, stats: Stats, evidence: Evidence, overlap: np.ndarray, n_components: int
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
        pool, rows = (
            stats.joined(stats.take(a).merge(stats.take(b))),
            np.append(rows, rows[a] + rows[b]),
        )
        worth = _worth(problem, pool, evidence._replace(rows=rows), among)
        # Without the entropy, the benchmark's shapes goes from 0 nats to 5.
        costs = worth[a] + worth[b] - worth[size:] + entropy[a, b]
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


def split_merge(
    problem: Problem, sample: Sample, fit: Fit, random: np.random.RandomState
) -> Stats | None:
    """Split every component, let EM settle, and merge back to K.

    A component over two clusters stays split, and two on one cluster are merged, as many at once
    as there are. None if the merges only undid the splits.
    """
    free, stats, (n_components, d) = problem.freed(), fit.stats, fit.mixture.means.shape
    if stats.layout.is_shared:
        stats = problem.estep.accumulate(fit.mixture, stats.layout.own)
    rows = sample.evidence(problem, fit.mixture, stats).rows
    parents = np.flatnonzero(rows >= 2 * free.objective.covariance.rows_needed(d) + 2)
    if not len(parents):
        return None
    axes = long_axes(free.objective.update(stats), random)[parents]
    start = free.objective.update(split(stats, parents, axes))
    grown = loop.run(free, start, StoppingRule(0.0), _GROWN_STEPS).mixture
    stats, overlap = free.estep.accumulate(grown), _overlap(free.source, grown)
    merged, home = _merged_down(
        free, stats, sample.evidence(free, grown, stats), overlap, n_components
    )
    if np.array_equal(home, np.concatenate([np.arange(n_components), parents])):
        return None
    return merged.narrowed(problem.objective.layout)


def _parted(problem: Problem, fit: Fit) -> Stats | None:
    """Components that coincide are a saddle, which EM leaves slowly or never: push them apart.

    None if no two are within a fifth of a standard deviation in mean and spread.
    """
    (mixture, stats, *_), data, pairs = fit, problem.source, []
    means, spreads = mixture.means, np.sqrt(mixture.variances()) * np.ones(mixture.means.shape)
    is_free = stats.counts * (data.size / data.survey.weight) >= 4
    for a in np.flatnonzero(is_free[:-1]):
        gaps = np.abs(means[a + 1 :] - means[a]) + np.abs(spreads[a + 1 :] - spreads[a])
        close = np.flatnonzero(((gaps / spreads[a]).max(1) < 0.2) & is_free[a + 1 :])
        if is_free[a] and len(close):
            pairs.append((a, a + 1 + close[0]))
            is_free[pairs[-1][1]] = False
    if not pairs:
        return None
    (firsts, seconds), order = np.transpose(pairs), np.arange(len(means))
    if stats.layout.is_shared:
        stats = problem.estep.accumulate(mixture, stats.layout.own)
    both = stats.take(firsts).merge(stats.take(seconds))
    axes = principal_axes(ranking.searched(problem).objective.freed().update(both))
    order[np.append(firsts, seconds)] = len(order) + np.arange(2 * len(pairs))
    return (
        stats.joined(split(both, np.arange(len(pairs)), axes)).take(order).narrowed(mixture.layout)
    )


def _merges(data: Source, fit: Fit) -> Iterator[Stats]:
    """With one of a pair emptied into the other, for the pairs that share rows the most."""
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


def escapes(problem: Problem, fit: Fit) -> Iterator[Stats]:
    """Statistics to try once EM has come to rest."""
    if (stats := _parted(problem, fit)) is not None:
        yield stats
    if problem.objective.empties_components:
        yield from _merges(problem.source, fit)
