"""EM iterations through the public `fit`, so that any two commits compare."""

import tempfile
from pathlib import Path

import numpy as np

from .workloads import WORKLOADS, Workload, overlapping, photo, ratio, separated, ten_iterations

_DEFAULT_FITS = {
    "default_wide": Workload(photo, 2000, 144, 8),
    "default_small": Workload(overlapping, 300, 4, 3),
    "default_large": Workload(separated, 100_000, 10, 30),
}
_OTHERS = {
    "weights": Workload(overlapping, 200_000, 8, 16),
    "gaps": Workload(overlapping, 80_000, 8, 8),
    "pruning": Workload(separated, 60_000, 16, 100),
}


class Guard:
    """What `make bench-guard` runs: one workload for each path through the kernels."""

    param_names = ("workload",)
    _plain = "plane", "cells", "cells32", "patches8", "tied", "diag", "spherical", "small"
    params = ([*_plain, *_OTHERS, *_DEFAULT_FITS],)
    rounds, repeat, number, warmup_time, timeout = 2, 7, 1, 0, 300

    def setup(self, name):
        # asv sets up before every sample; the data and the warm-up are needed once.
        if hasattr(self, "model"):
            return
        from gmmfast import GaussianMixture

        rng, self.fits = np.random.default_rng(0), 20 if name == "default_small" else 1
        if work := _DEFAULT_FITS.get(name):
            self.model, self.X = GaussianMixture(work.k, random_state=0), work.data()
        else:
            work = (WORKLOADS | _OTHERS)[name]
            iterations = {"small": 300, "pruning": 20}.get(name, 4)
            self.model, self.X = work._replace(n=max(work.n // 2, 1000)).fitted(iterations)
        self.weights = rng.integers(1, 4, len(self.X)) if name == "weights" else None
        if name == "gaps":
            self.X[rng.random(self.X.shape) < 0.1] = np.nan
        self.time_fit(name)

    def time_fit(self, name):
        for _ in range(self.fits):
            self.model.fit(self.X, sample_weight=self.weights)


class ManyComponents:
    """Forty iterations, and a default fit."""

    param_names = ("d, K, type",)
    params = ([(16, 200, "full"), (40, 512, "diag"), (4, 4096, "full")],)
    rounds, repeat, number, timeout = 1, 2, 1, 600

    def setup(self, shape):
        self.model, self.X = Workload(separated, 100_000, *shape).fitted(2)

    def time_iterations(self, shape):
        self.model.set_params(max_iter=40).fit(self.X)

    def track_against_no_pruning(self, shape):
        """A memory map is not pruned."""
        model = self.model.set_params(max_iter=40)
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "rows.npy"), self.X)
            return ratio(lambda: model.fit(self.X), lambda: model.fit(np.load(path, "r")), 1)

    track_against_no_pruning.unit = "ratio"

    def time_default_fit(self, shape):
        type(self.model)(shape[1], covariance_type=shape[2], random_state=0).fit(self.X[::2])


class Iteration:
    param_names = ("covariance", "dtype", "d, K")
    params = (
        ["full", "tied", "diag", "spherical"],
        ["float64", "float32"],
        [(2, 3), (8, 16), (7, 257), (33, 32), (256, 4)],
    )
    timeout = 300

    def setup(self, covariance, dtype, shape):
        n = max(20_000_000 // (shape[1] * (shape[0] + 8)), 5000)
        self.model, self.X = Workload(overlapping, n, *shape, covariance, dtype).fitted(1)

    def time_iteration(self, *_):
        self.model.fit(self.X)


class Scaling:
    param_names = ("n_jobs", "rows")
    params = ([1, 2, -1], [1_000_000, 10_000_000])
    rounds, repeat, number, timeout = 1, 2, 1, 600

    def setup(self, n_jobs, rows):
        self.model, self.X = Workload(overlapping, rows, 8, 16).fitted(2, n_jobs=n_jobs)

    def time_fit(self, *_):
        self.model.fit(self.X)


class Options:
    """An iteration with each option, over one without. A fifth of the rows have labels."""

    param_names = ("n, d, K, type", "option")
    params = (
        [
            (50_000, 5, 8, "full"),
            (200_000, 2, 3, "full"),
            (20_000, 16, 16, "diag"),
            (20_000, 16, 16, "tied"),
        ],
        ["noise", "prior", "labels", "variances", "matrices"],
    )
    timeout = 300

    def track_against_plain(self, shape, option):
        settings = {"noise": {"noise": "uniform"}, "prior": {"prior": "default"}}.get(option, {})
        work, rng = Workload(overlapping, *shape), np.random.default_rng(0)
        (model, X), plain = work.fitted(2, **settings), work.fitted(2)[0]
        variances, labels = rng.uniform(0, 0.5, X.shape), rng.integers(-4 * work.k, work.k, work.n)
        given = {
            "labels": {"labels": labels.clip(min=-1)},
            "variances": {"error_covariances": variances},
            "matrices": {"error_covariances": variances[:, :, None] * np.eye(work.d)},
        }.get(option, {})
        return ten_iterations(model, X, **given) / ten_iterations(plain, X)

    track_against_plain.unit = "ratio"
