"""Starts for a fit whose labels or fixed values say which component is which.

The search is free to split, merge and renumber, so it runs without them. Its clusters are then
matched to the components.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._data import LABELS
from .._em import Problem, passes
from .._em.options import Fixed
from .._kernels.solver.rotations import eigen
from .._model import Mixture, Stats
from . import ranking

_ALONG_AXIS = 4  # times the variance, and as many times less across it and in weight
_LADDER = 1 / 4, 2  # the least and the most that a variance is multiplied by, in `_spread_out`


def _divergences(
    means: np.ndarray, variances: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Kullback and Leibler's, from the first Gaussians to the second, as if all were diagonal."""
    ratios = variances / variance
    return (ratios - 1 - np.log(ratios) + np.square(means - mean) / variance).sum(-1) / 2


def _costs_of_fixing(clusters: Mixture, counts: np.ndarray, fixed: Fixed) -> np.ndarray:
    """[k, j]: the log-likelihood that cluster j would lose as component k."""
    size = len(counts)
    means = clusters.means
    variances = clusters.variances() * np.ones(clusters.means.shape)
    costs, wanted = np.zeros((size, size)), clusters.layout.diagonals(fixed.covariances)
    has_mean, has_covariance = fixed.given("means"), fixed.given("covariances")
    for k in np.flatnonzero(has_mean | has_covariance):
        mean = fixed.means[k] if has_mean[k] else means
        variance = wanted[k % len(wanted)] if has_covariance[k] else variances + (means - mean) ** 2
        costs[k] = counts * _divergences(means, variances, mean, variance)
    for k in np.flatnonzero(fixed.given("weights")):
        ratios = fixed.weights[k] / clusters.weights
        costs[k] += counts * (ratios - 1 - np.log(ratios))
    return costs


def _costs_of_labels(clusters: Mixture, labelled: Stats) -> np.ndarray:
    """[k, j]: minus the log-likelihood of the rows labelled k in cluster j, less a constant."""
    costs = np.zeros((len(labelled.counts),) * 2)
    variances = clusters.variances() * np.ones(clusters.means.shape)
    for k in np.flatnonzero(labelled.counts):
        squares = labelled.counts[k] * np.square(labelled.means[k] - clusters.means)
        squares += labelled.layout.diagonals(labelled.scatters)[k]
        costs[k] = (labelled.counts[k] * np.log(variances) + squares / variances).sum(1) / 2
    return costs


def _spread_out(stats: Stats, clusters: Mixture, fixed: Fixed) -> Stats:
    """Components with one mean can differ only in spread, and the clusters may not."""
    has_mean = fixed.given("means")
    means = np.where(has_mean[:, None], fixed.means, stats.means)
    volumes = clusters.layout.log_dets(clusters.factors, means.shape[1])[has_mean]
    factors = np.ones(len(means))
    factors[has_mean] = np.geomspace(*_LADDER, len(volumes))[volumes.argsort().argsort()]
    return stats._replace(
        means=means, scatters=stats.scatters_about(means) * stats.layout.each(factors)
    )


def _along_axes(stats: Stats, fixed: Fixed) -> Stats:
    """Or they can differ in direction: each takes a principal axis of all the rows."""
    is_free = fixed.given("means") & ~fixed.given("covariances")
    means = np.where(fixed.given("means")[:, None], fixed.means, stats.means)
    scatters, mean = stats.scatters_about(means), means[is_free][0]
    whole = stats.pooled().scatters_about(mean[None])[0] / stats.counts.sum()
    sds = np.sqrt(np.maximum(whole.diagonal(), 1e-300))
    variances, axes = eigen(whole / np.outer(sds, sds))
    counts = np.where(is_free, stats.counts.mean() / _ALONG_AXIS, stats.counts.mean())
    for k, variance, axis in zip(np.flatnonzero(is_free), variances, axes * sds, strict=False):
        scatters[k] = counts[k] * (
            whole / _ALONG_AXIS + _ALONG_AXIS * variance * np.outer(axis, axis)
        )
    factor = stats.counts.sum() / counts.sum()
    return stats._replace(counts=counts * factor, means=means, scatters=scatters * factor)


def _beside_labelled(labelled: Stats, search: Callable[[int], Stats]) -> Stats:
    """The labelled rows as components of their own: a sample may have missed their like."""
    is_free = labelled.counts == 0
    rest = search(int(is_free.sum())).shared_out()
    order = np.arange(len(is_free))
    order[is_free] = len(order) + np.arange(is_free.sum())
    return labelled.joined(rest).take(order)._replace(noise=rest.noise)


def starts(problem: Problem, search: Callable[[int], Stats], size: int) -> list[Stats]:
    """From the clusters that a search for some number of them finds; from the labelled rows; and
    from spreads about a common mean."""
    found = search(size)
    free, fixed = ranking.searched(problem).objective.unconstrained, problem.objective.fixed
    stats = found.shared_out()
    clusters = free.update(stats)
    costs = np.zeros((size, size))
    labelled = None
    if fixed:
        costs += _costs_of_fixing(clusters, stats.counts, fixed)
    if LABELS in problem.source.extras:
        labelled = passes.label_stats(problem.summary.complete, LABELS, size, stats.layout)
        costs += _costs_of_labels(clusters, labelled)
    options = [stats := stats.take(linear_sum_assignment(np.minimum(costs, 1e300))[1])]
    if labelled and labelled.counts.any():
        mixed = free.completed(stats.only(labelled.counts == 0).merge(labelled))
        factors = np.where(
            labelled.counts > 0, stats.counts.mean() / np.maximum(labelled.counts, 1e-300), 1
        )
        options.append(
            mixed._replace(
                counts=mixed.counts * factors, scatters=mixed.scatters * mixed.layout.each(factors)
            )
        )
        if not labelled.counts.all():
            options.append(_beside_labelled(labelled, search))
    if fixed and len(np.unique(means := fixed.means[fixed.given("means")], axis=0)) < len(means):
        options.append(_spread_out(stats, free.update(stats), fixed))
        if stats.layout.is_square and (fixed.given("means") & ~fixed.given("covariances")).any():
            options.append(_along_axes(stats, fixed))
    return [option.narrowed(found.layout) for option in options]
