"""Gaps, files, streams and clusters. A ratio is to the same work on complete rows in memory."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from .workloads import Workload, best_seconds, overlapping, ratio, separated


def with_gaps(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


class Gaps:
    timeout = 300

    def setup(self):
        self.model, self.X = Workload(overlapping, 200_000, 8, 8).fitted()
        self.gappy = with_gaps(self.X)

    def time_fit(self):
        self.model.fit(self.gappy)

    def time_impute(self):
        self.model.impute(self.gappy)

    def track_against_complete(self):
        return ratio(self.time_fit, lambda: self.model.fit(self.X))

    track_against_complete.unit = "ratio"


class UniquePatterns:
    """At d = 40 nearly every row has a pattern of gaps of its own."""

    param_names = ("rows",)
    params = ([25_000, 200_000],)
    timeout = 300

    def setup(self, rows):
        self.model, X = Workload(overlapping, rows, 40, 8).fitted(2)
        self.model.fit(gappy := with_gaps(X))
        self.X = gappy

    def time_fit(self, rows):
        self.model.fit(self.X)

    def track_beyond_input(self, rows):
        tracemalloc.start()
        self.model.fit(self.X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 2**20

    track_beyond_input.unit = "MiB"


class File:
    timeout = 600

    def track_against_memory(self):
        from gmmfast import GaussianMixture

        X, model = separated(4_000_000, 16, 16), GaussianMixture(16, random_state=0)
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "rows.npy"), X)
            on_disk = best_seconds(lambda: model.fit(np.load(path, mmap_mode="r")))
        return on_disk / best_seconds(lambda: model.fit(X))

    track_against_memory.unit = "ratio"


class Stream:
    param_names = ("batch",)
    params = ([100, 10_000],)
    rounds, repeat, number, timeout = 1, 3, 1, 300

    def setup(self, batch):
        from gmmfast import GaussianMixture

        self.X, self.new = overlapping(200_000, 8, 8), lambda: GaussianMixture(8, random_state=0)
        self.batches = np.split(self.X, len(self.X) // batch)

    def one_pass(self):
        model = self.new()
        for batch in self.batches:
            model.partial_fit(batch)
        return model

    def time_one_pass(self, batch):
        self.one_pass()

    def track_gap_to_batch_fit(self, batch):
        return self.new().fit(self.X).score(self.X) - self.one_pass().score(self.X)

    track_gap_to_batch_fit.unit = "nats per row"


class Cluster:
    """Two one-thread worker processes on this machine, against two threads in this process."""

    timeout = 900

    def track_against_threads(self):
        import dask.array as da
        from distributed import Client, LocalCluster, wait

        model, X = Workload(overlapping, 10_000_000, 16, 16).fitted(3, n_jobs=2)
        in_process, here = best_seconds(lambda: model.fit(X), 1), "127.0.0.1"
        dashboards = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], f"{here}:0")
        with (
            tempfile.TemporaryDirectory() as folder,
            LocalCluster(n_workers=2, threads_per_worker=1, host=here, **dashboards) as cluster,
            Client(cluster),
        ):
            np.save(path := str(Path(folder, "rows.npy")), X)

            def read(block_info=None):
                rows = slice(*block_info[None]["array-location"][0])
                return np.array(np.load(path, mmap_mode="r")[rows])

            lazy = da.map_blocks(read, chunks=((500_000,) * 20, (16,)), meta=X[:0]).persist()
            wait(lazy)
            return best_seconds(lambda: model.fit(lazy), 1) / in_process

    track_against_threads.unit = "ratio"
