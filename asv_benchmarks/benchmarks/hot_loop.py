"""EM iterations through the public `fit`, so that any two commits compare."""

from .workloads import WORKLOADS, Workload, overlapping


class Guard:
    """What `make bench-guard` runs: one workload for each path through the kernels."""

    param_names = ("workload",)
    params = (["plane", "cells", "cells32", "patches8", "tied", "diag", "spherical", "small"],)
    rounds, repeat, number, warmup_time, timeout = 2, 7, 1, 0, 300

    def setup(self, name):
        # asv sets up before every sample; the data and the warm-up are needed once.
        if not hasattr(self, "model"):
            work = WORKLOADS[name]
            iterations = 300 if name == "small" else 4
            self.model, self.X = work._replace(n=max(work.n // 2, 1000)).fitted(iterations)

    def time_fit(self, name):
        self.model.fit(self.X)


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
