"""Moves that EM cannot make: split components, and merge others to pay for them."""

import operator
from functools import partial

import numpy as np

from ..._kernels.axes import eigen
from ..._kernels.update import factorise
from .. import em, predictions
from ..data.sources import Block, Rows, Source
from ..mixture import Mixture, diagonals, per_component, squared
from ..pace import Pace
from ..passes import accumulate
from ..stats import Stats, outer
from ..updates.covariance import TYPES
from ..updates.likelihood import LEAST_SHARE, Likelihood

_GROWN_STEPS = 4
_NEIGHBOURS = 5


def free_objective(objective: Likelihood) -> Likelihood:
    """Maximum likelihood in the layout that gives every component its own covariance."""
    layout = "full" if objective.layout == "tied" else objective.layout
    return Likelihood(TYPES[layout], objective.regulariser)


def optimism(counts: np.ndarray, d: int, layout: str) -> np.ndarray:
    """By how much, in expectation, log det of a covariance from `counts` rows is too small."""
    if layout == "tied":
        return np.zeros(len(counts))
    lost = np.arange(2, d + 2) if layout == "full" else np.full(d, 2 if layout == "diag" else 1)
    return -np.log(np.maximum(1 - lost / np.maximum(counts, 1)[:, None], 0.02)).sum(1)


def _long_axes(mixture: Mixture, noise: np.random.RandomState) -> np.ndarray:
    """(K, d): one sd along the direction in which each component is widest for the mixture."""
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


def _born(data: Rows, mixture: Mixture, stats: Stats) -> Stats:
    """With one more component: on the least likely row, shaped as the heaviest component is."""
    densities = predictions.per_row(data, predictions.Question(mixture, "densities"))
    row, like = data.X[densities.argmin()], stats.counts.argmax()
    grown = stats.take(np.append(np.arange(len(stats.counts)), like))
    grown.means[-1] = np.where(np.isnan(row), grown.means[-1], row)
    grown.scatters[-1] /= grown.counts[-1]
    grown.counts[-1] = 1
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


def _worth(stats: Stats, free: Likelihood) -> np.ndarray:
    """Each component's part of the expected complete log-likelihood, less what chance gave it."""
    counts, d = np.maximum(stats.counts, LEAST_SHARE), stats.means.shape[1]
    floor, ridge, _ = free.regulariser
    _, factors, held = factorise(stats.scatters, counts, floor, ridge)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(diagonals(factors))
        per_row = logs.mean(1) * d - optimism(counts, d, free.layout) / 2
        # A direction with no spread would be worth 10 nats a row to a component on a few rows.
        per_row -= np.where(counts < 2 * d + 2, 10 * held, 0)
    return np.where(np.isnan(held), -1e30, counts * (np.log(counts) + per_row))


def _merged_down(
    stats: Stats, free: Likelihood, overlap: np.ndarray, n_components: int
) -> tuple[Stats, np.ndarray]:
    """Merge the cheapest neighbours until `n_components` remain. Also returns who went where."""
    overlap, home = overlap + overlap.swapaxes(1, 2), np.arange(len(stats.counts))
    while (size := len(stats.counts)) > n_components:
        (meetings, entropy), every = overlap, np.arange(size)
        meetings[every, every] = -1
        nearest = np.argsort(-meetings, 1, kind="stable")[:, : min(_NEIGHBOURS, size - 1)]
        pairs = np.minimum(every[:, None], nearest) * size + np.maximum(every[:, None], nearest)
        a, b = np.divmod(np.unique(pairs), size)
        both = stats.take(a).merge(stats.take(b))
        pool = Stats(0.0, False, *map(np.concatenate, zip(stats[2:], both[2:], strict=True)))
        worth = _worth(pool, free)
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
        stats, overlap = pool.take(source[kept]), overlap[:, kept][:, :, kept]
        home = (np.cumsum(kept) - 1)[goes_to[home]]
    return stats, home


def regrouped(
    data: Rows, objective: Likelihood, fit: em.Fit, random: np.random.RandomState
) -> Stats | None:
    """Split every component, add one where the fit is worst, let EM settle, and merge back to K.

    A component over two clusters stays split, and two on one cluster are merged, as many at once
    as there are. None if the merges only undid the splits.
    """
    free, (n_components, d) = free_objective(objective), fit.mixture.means.shape
    stats = fit.stats
    if stats is None or free.layout != objective.layout:
        stats = accumulate(data, fit.mixture, free.layout)
    parents = np.flatnonzero(stats.counts >= (2 * d + 4 if free.layout == "full" else 6))
    axes = _long_axes(free.update(stats), random)[parents]
    start = free.update(_born(data, fit.mixture, split(stats, parents, axes)))
    grown = em.run(data, free, start, Pace(0.0), _GROWN_STEPS)
    rows = max(256, (1 << 18) // len(start.weights))
    overlap = data.reduce(partial(_block_overlap, grown.mixture), operator.add, rows)
    assert grown.stats is not None
    merged, home = _merged_down(grown.stats, free, overlap, n_components)
    if np.array_equal(home[:-1], np.concatenate([np.arange(n_components), parents])):
        return None
    return merged.narrowed(objective.layout)


def parted_twins(data: Source, objective: Likelihood, fit: em.Fit) -> Stats | None:
    """Components that coincide are a saddle, which EM leaves slowly or never: push them apart.

    None if no two are within a fifth of a standard deviation in mean and spread.
    """
    mixture, stats = fit.mixture, fit.stats
    assert stats is not None
    spreads = np.sqrt(diagonals(mixture.covariances)) * np.ones(mixture.means.shape)
    twins, free = [], stats.counts * data.size >= 4 * data.survey.weight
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
    spread = unconstrained.update(pairs)
    axes = np.sqrt(diagonals(spread.covariances)) * np.ones(pairs.means.shape)
    if spread.is_square:  # the first principal axis of each pair's correlations
        values, vectors = eigen(spread.covariances / outer(axes, spread.covariances))
        axes *= vectors[:, 0] * np.sqrt(values[:, :1])
    else:
        axes *= np.random.RandomState(0).choice([-1, 1], axes.shape) / np.sqrt(data.d)
    halves, stats = split(pairs, np.arange(len(twins)), axes), stats.take(np.arange(len(free)))
    for field, value in zip(stats[2:], halves[2:], strict=True):
        field[np.concatenate([firsts, seconds])] = value
    return stats.narrowed(objective.layout)
