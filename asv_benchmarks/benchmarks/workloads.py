"""The data and the starts that benchmarks share with the comparison against other libraries."""

import math
import time
import warnings
from typing import NamedTuple

import numpy as np

ITERATIONS = 10
REG_COVAR = 1e-6


def overlapping(n, d, k):
    """Unit Gaussians about 3 sd apart, so that hardly any responsibility is negligible."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d)) * 3 / np.sqrt(2 * d)
    return centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def separated(n, d, k):
    """Unit Gaussians far apart, the largest 15 times the smallest, in the order of the clusters."""
    rng, sizes = np.random.default_rng(0), np.geomspace(1, 15, k)
    X = rng.normal(size=(n, d))
    for rows in np.split(X, (np.cumsum(sizes)[:-1] / sizes.sum() * n).astype(int)):
        rows += rng.uniform(0, 20, d)
    return X


def photo(n, d, k):
    """Pixels (d = 3) or grey square patches of scikit-learn's sample photograph."""
    from sklearn.datasets import load_sample_image

    image = load_sample_image("china.jpg") / 255
    if d > 3:
        image = np.lib.stride_tricks.sliding_window_view(image.mean(2), (math.isqrt(d),) * 2)
    rows = image.reshape(-1, d)
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), n, replace=False))]


class Workload(NamedTuple):
    source: object
    n: int
    d: int
    k: int
    covariance: str = "full"
    dtype: str = "float64"

    def data(self):
        return np.ascontiguousarray(self.source(self.n, self.d, self.k), self.dtype)

    def start(self, X):
        """Settings for a fixed start: equal weights, means on random rows, the mean variance."""
        k, d = self.k, self.d
        unit = {"diag": np.ones((k, d)), "spherical": np.ones(k), "tied": np.eye(d)}
        unit = unit[self.covariance] if self.covariance in unit else np.tile(np.eye(d), (k, 1, 1))
        return {
            "n_components": k,
            "covariance_type": self.covariance,
            "weights_init": np.full(k, 1 / k, X.dtype),
            "means_init": X[np.random.default_rng(1).choice(len(X), k, replace=False)],
            "precisions_init": (unit / X.var(0, dtype=float).mean()).astype(X.dtype),
            "tol": 0,
            "reg_covar": REG_COVAR,
        }

    def fitted(self, iterations=ITERATIONS, **settings):
        """A gmmfast model that has run once, so that nothing is left to compile, and its data."""
        from gmmfast import GaussianMixture

        warnings.simplefilter("ignore")
        X = self.data()
        return GaussianMixture(max_iter=iterations, **self.start(X) | settings).fit(X), X


WORKLOADS = {
    "line": Workload(overlapping, 1_000_000, 1, 4),
    "plane": Workload(overlapping, 1_000_000, 2, 3),
    "pixels": Workload(photo, 273_280, 3, 16),
    "cells": Workload(overlapping, 200_000, 8, 16),
    "cells32": Workload(overlapping, 200_000, 8, 16, dtype="float32"),
    "patches4": Workload(photo, 100_000, 16, 16),
    "dense": Workload(overlapping, 50_000, 32, 32),
    "patches8": Workload(photo, 40_000, 64, 16),
    "wide": Workload(overlapping, 20_000, 256, 4),
    "tied": Workload(overlapping, 200_000, 16, 16, "tied"),
    "diag": Workload(overlapping, 200_000, 16, 16, "diag"),
    "speech32": Workload(overlapping, 100_000, 39, 256, "diag", "float32"),
    "spherical": Workload(overlapping, 200_000, 16, 16, "spherical"),
    "small": Workload(overlapping, 1_000, 2, 3),
}


def best_seconds(action, repeats=3):
    """The least of a few timings, after one untimed call."""
    action()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def ratio(action, other, repeats=3):
    """Of their times. The action goes first, since a rival's idle threads can keep spinning."""
    return best_seconds(action, repeats) / best_seconds(other, repeats)


def ten_iterations(model, X, **given):
    """Seconds, without what a fit does once."""

    def fit(iterations):
        model.max_iter = iterations
        model.fit(X, **given)

    return best_seconds(lambda: fit(12), 7) - best_seconds(lambda: fit(2), 7)
