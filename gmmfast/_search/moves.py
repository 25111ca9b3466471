"""Moves that EM cannot make: part components that coincide, and merge those that share rows."""

from collections.abc import Iterator

import numpy as np
from scipy.special import xlogy

from .._data import sampling
from .._data.sources import Source
from .._em.loop import Fit
from .._em.problem import Problem
from .._kernels.passes.plan import Program
from .._kernels.passes.responsibilities import top_two
from .._kernels.passes.sweep import sweep
from .._kernels.solver.rotations import eigen
from .._model.mixture import Mixture
from .._model.stats import Stats
from . import ranking

_MERGES = 3  # that the Bayesian class tries before it rests


def principal_axes(mixture: Mixture) -> np.ndarray:
    """(K, d): one sd along the first principal axis of the correlations; if there are none, along
    a diagonal."""
    layout, d = mixture.layout, mixture.means.shape[1]
    axes = np.sqrt(mixture.variances()) * np.ones(d)
    if not layout.is_square:
        return axes * np.random.RandomState(0).choice([-1, 1], axes.shape) / np.sqrt(d)
    values, vectors = map(
        np.array, zip(*map(eigen, mixture.covariances / layout.outer(axes)), strict=True)
    )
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


def _parted(problem: Problem, fit: Fit) -> Stats:
    """Components that coincide are a saddle, which EM leaves slowly or never: push them apart."""
    mixture = fit.mixture
    stats = fit.stats
    pairs = fit.coincident
    means = fit.mixture.means
    (firsts, seconds) = np.transpose(pairs)
    order = np.arange(len(means))
    if stats.layout.is_shared:
        stats = problem.estep.accumulate(mixture, stats.layout.own)
    both = stats.take(firsts).merge(stats.take(seconds))
    axes = principal_axes(ranking.searched(problem).objective.unconstrained.update(both))
    order[np.append(firsts, seconds)] = len(order) + np.arange(2 * len(pairs))
    return (
        stats.joined(split(both, np.arange(len(pairs)), axes)).take(order).narrowed(mixture.layout)
    )


def _merges(data: Source, fit: Fit) -> Iterator[Stats]:
    """With one of a pair emptied into the other, for the pairs that share rows the most."""
    stats, sample = fit.stats, sampling.draw(data, 4096, 0)
    counts, size = stats.counts * (sample.survey.weight / data.survey.weight), len(stats.counts)
    pairs, entropies = np.empty(sample.n, np.int64), np.empty(sample.n)
    program = Program(stats.layout.density, (top_two,))
    sweep(
        sample.X,
        None,
        fit.mixture.gaussians(),
        program,
        out={"pairs": pairs, "entropies": entropies},
    )
    entropy = np.bincount(pairs, entropies * sample.whole.counts(), size * size).reshape(size, size)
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
    if fit.coincident:
        yield _parted(problem, fit)
    if problem.objective.empties_components:
        yield from _merges(problem.source, fit)
