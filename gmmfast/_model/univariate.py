"""A mixture of one column: its distribution function, quantiles and crossing points."""

import math

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri

from .mixtures import Mixture

_ROUNDING = 1e-6  # of a log density, with room to spare


def _tail(mixture: Mixture, x: np.ndarray, sign: np.ndarray | int) -> np.ndarray:
    """The probability below x, or above it where the sign is -1. Noise lies within its box."""
    total, weight = np.zeros(x.shape), mixture.weights.sum()
    for share, mean, sd in zip(
        mixture.weights, mixture.means.flat, mixture.deviations().flat, strict=True
    ):
        total += share * ndtr(sign * (x - mean) / sd)
    if noise := mixture.noise:
        low, high = mixture.box[:, 0]
        total += noise * np.clip(0.5 + sign * (x - (low + high) / 2) / (high - low), 0, 1)
        weight += noise
    return np.minimum(total / weight, 1)


def cdf(mixture: Mixture, x: np.ndarray) -> np.ndarray:
    return _tail(mixture, x, 1)


def ppf(mixture: Mixture, q: np.ndarray) -> np.ndarray:
    """Each is solved in its own tail, where the probabilities keep their digits."""
    x, is_inner = np.array(ndtri(q)), (q > 0) & (q < 1)  # right already at 0, 1 and NaN
    q = q[is_inner]
    sds = mixture.deviations()
    reach = np.abs(x[is_inner]) + 1
    edges = np.append(mixture.means, mixture.box if mixture.noise else [])
    x[is_inner] = find_root(
        lambda x, sign, tail: _tail(mixture, x, sign) / tail - 1,
        (edges.min() - reach * sds.max(), edges.max() + reach * sds.max()),
        args=(np.where(q > 0.5, -1.0, 1.0), np.minimum(q, 1 - q)),
        tolerances={"xatol": 1e-15 * sds.min()},
    ).x
    return x


def crossings(mixture: Mixture) -> np.ndarray:
    """In order: the points where the two likeliest components, or one and the noise, are equal."""
    means, precisions = mixture.means[:, 0], mixture.deviations()[:, 0] ** -2
    peaks = mixture.log_weights + np.log(precisions / (2 * math.pi)) / 2
    if noise := mixture.noise:
        level = math.log(noise) - math.log(2) * mixture.log_widths[0]
        means = np.append(means, 0)
        precisions = np.append(precisions, 0)
        peaks = np.append(peaks, level)
    i, j = np.triu_indices(len(means), 1)
    # With t = x - mean_i: a t^2 + 2 b t + c = 0. Variances that differ by rounding are equal.
    gap, a = means[j] - means[i], precisions[j] - precisions[i]
    a[np.abs(a) < 1e-12 * precisions[i]] = 0
    with np.errstate(all="ignore"):
        b, c = -precisions[j] * gap, precisions[j] * gap**2 + 2 * (peaks[i] - peaks[j])
        half = -b - np.copysign(np.sqrt(b * b - a * c), b)
        roots = means[i] + np.array([half / a, c / half])
    owners, roots = np.array([i, i])[np.isfinite(roots)], roots[np.isfinite(roots)]
    heights = peaks[owners] - precisions[owners] * (roots - means[owners]) ** 2 / 2
    heights += _ROUNDING * (1 + np.abs(heights))
    # After m components in random order, about one root in m is left.
    for k in np.random.default_rng(0).permutation(len(means)):
        is_left = peaks[k] - precisions[k] * (roots - means[k]) ** 2 / 2 <= heights
        roots, heights = roots[is_left], heights[is_left]
    return np.unique(roots)
