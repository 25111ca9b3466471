"""What a user waits for: default fits, their quality and memory, predictions and start-up."""

import tracemalloc
import warnings

import numpy as np

from .workloads import WORKLOADS, Workload, overlapping, photo, ratio, separated

DEFAULT_FITS = {
    "pixels": Workload(photo, 273_280, 3, 8),
    "patches4": Workload(photo, 100_000, 16, 16),
    "patches8": Workload(photo, 20_000, 64, 8),
    "patches4diag": Workload(photo, 100_000, 16, 32, "diag"),
    "uneven": Workload(separated, 26_000, 10, 50),
    "wide": Workload(separated, 20_000, 128, 20),
    "many": Workload(separated, 20_000, 8, 512, "diag"),
}


class DefaultFit:
    param_names = ("data",)
    params = (list(DEFAULT_FITS),)
    rounds, repeat, number, timeout = 1, 3, 1, 600

    def setup(self, name):
        from gmmfast import GaussianMixture

        work = DEFAULT_FITS[name]
        self.X = work.data()
        self.model = GaussianMixture(work.k, covariance_type=work.covariance, random_state=0)

    def time_fit(self, name):
        self.model.fit(self.X)

    def track_negative_log_likelihood(self, name):
        seeds = [self.model.set_params(random_state=s).fit(self.X).score(self.X) for s in range(3)]
        return -np.mean(seeds)

    track_negative_log_likelihood.unit = "nats per row"


class Memory:
    timeout = 600

    def setup(self):
        from gmmfast import GaussianMixture

        self.X, self.model = separated(10_000_000, 8, 32), GaussianMixture(32, random_state=0)
        self.model.fit(self.X[::100])

    def time_default_fit(self):
        self.model.fit(self.X)

    time_default_fit.rounds = time_default_fit.repeat = time_default_fit.number = 1

    def peakmem_default_fit(self):
        self.model.fit(self.X)

    def track_beyond_input(self):
        tracemalloc.start()
        self.model.fit(self.X)
        return tracemalloc.get_traced_memory()[1] / 2**20

    track_beyond_input.unit = "MiB"


class WideMemory:
    """Rows like embeddings: clusters along a few of many directions."""

    timeout = 600

    def track_against_input_and_result(self):
        from gmmfast import GaussianMixture

        rng = np.random.default_rng(0)
        X = rng.standard_normal((50_000, 768), "float32")
        X += (separated(len(X), 24, 50) @ rng.normal(0, 0.2, (24, 768))).astype("float32")
        GaussianMixture(9).fit(X[::5, :120])  # compiles
        tracemalloc.start()
        model = GaussianMixture(50, random_state=0).fit(X)
        return tracemalloc.get_traced_memory()[1] / (X.nbytes + 3 * model.covariances_.nbytes)

    track_against_input_and_result.unit = "ratio"


class Predict:
    param_names = ("method", "workload", "rows")
    params = (["predict", "predict_proba"], ["plane", "cells", "patches8", "16 MB"], [1, "all"])
    timeout = 300

    def setup(self, method, name, rows):
        model, X = WORKLOADS.get(name, Workload(overlapping, 5000, 256, 32)).fitted(1)
        self.method, self.X = getattr(model, method), X[:1] if rows == 1 else X
        self.theirs = getattr(model.to_sklearn(), method)

    def time_call(self, *_):
        self.method(self.X)

    def track_against_sklearn(self, *_):
        return ratio(self.time_call, lambda: self.theirs(self.X))

    track_against_sklearn.unit = "ratio"


class StartUp:
    """Import, a first default fit and predict, in a new process that has scikit-learn loaded."""

    param_names = ("cache",)
    params = (["warm", "empty"],)
    rounds, repeat, number, timeout = 1, 3, 1, 300
    script = """
        import gmmfast
        gmmfast.GaussianMixture(3, random_state=0).fit(X).predict(X)
    """

    def timeraw_first_fit(self, cache):
        return (
            self.script,
            f"""
            import os, tempfile, numpy, sklearn.mixture
            if {cache == "empty"}:
                folder = tempfile.TemporaryDirectory()
                os.environ["NUMBA_CACHE_DIR"] = folder.name
            X = numpy.random.default_rng(0).normal(size=(50_000, 4))
            X[:20_000] += 4
        """,
        )


class Bayesian:
    param_names = ("d, K",)
    params = ([(1, 10), (8, 16), (32, 8)],)
    timeout = 300

    def setup(self, shape):
        from gmmfast import BayesianGaussianMixture, GaussianMixture

        warnings.simplefilter("ignore")
        self.X = overlapping(100_000, *shape)
        settings = {"n_components": shape[1], "tol": 0, "max_iter": 50, "reg_covar": 1e-6}
        settings |= {"init_params": "kmeans", "random_state": 0}
        self.bayesian, self.plain = BayesianGaussianMixture(**settings), GaussianMixture(**settings)

    def time_fit(self, shape):
        self.bayesian.fit(self.X)

    def track_against_plain_em(self, shape):
        return ratio(lambda: self.bayesian.fit(self.X), lambda: self.plain.fit(self.X))

    track_against_plain_em.unit = "ratio"


class Select:
    param_names = ("data",)
    params = (["iris", "wine", "breast_cancer"],)
    rounds, repeat, number, timeout = 1, 1, 1, 600

    def setup(self, name):
        from sklearn import datasets

        import gmmfast

        self.X, self.select = getattr(datasets, f"load_{name}")().data, gmmfast.select
        self.select(self.X[:, :2], [2])

    def time_select(self, name):
        self.select(self.X, random_state=0)

    def track_best_bic(self, name):
        return self.select(self.X, random_state=0).table_[0]["bic"]

    track_best_bic.unit = "BIC"
