"""Student's t against the Gaussian, and against studenttmixture where that is installed."""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from .workloads import Workload, overlapping, ratio, ten_iterations


def heavy_tailed(n, d, k):
    """Clusters of t(5) rows, about 8 scales apart."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d)) * 8 / np.sqrt(2 * d)
    spread = rng.normal(size=(n, d)) / np.sqrt(rng.chisquare(5, (n, 1)) / 5)
    return centres[rng.integers(k, size=n)] + spread


class Student:
    param_names = ("n, d, K",)
    params = ([(2000, 2, 3), (50_000, 8, 8), (20_000, 32, 8)],)
    rounds, repeat, number, timeout = 1, 3, 1, 600

    def setup(self, shape):
        from gmmfast import GaussianMixture, StudentMixture

        warnings.simplefilter("ignore")
        work = Workload(overlapping, *shape)
        self.overlapping, self.X = work.data(), heavy_tailed(*shape)
        start = work.start(self.overlapping) | {"n_jobs": 1}
        self.stepper, self.gaussian = StudentMixture(**start), GaussianMixture(**start)
        self.model = StudentMixture(work.k, random_state=0).fit(self.X)

    def time_default_fit(self, shape):
        self.model.fit(self.X)

    def track_negative_log_likelihood(self, shape):
        return -self.model.score(self.X)

    def track_iteration_against_gaussian(self, shape):
        ours = ten_iterations(self.stepper, self.overlapping)
        return ours / ten_iterations(self.gaussian, self.overlapping)

    track_negative_log_likelihood.unit = "nats per row"
    track_iteration_against_gaussian.unit = "ratio"


class StudentPeer:
    param_names, params, timeout = Student.param_names, Student.params, 1200

    def setup(self, shape):
        try:
            from studenttmixture import EMStudentMixture
        except ImportError:
            raise NotImplementedError from None  # asv's way to skip
        Student.setup(self, shape)
        self.peer = EMStudentMixture(shape[2])

    def track_iteration(self, shape):
        self.peer.tol, self.peer.fixed_df = 1e-300, False
        with threadpool_limits(1):
            ours = ten_iterations(self.stepper, self.overlapping)
            return ours / ten_iterations(self.peer, self.overlapping)

    def track_default_fit(self, shape):
        return ratio(lambda: self.model.fit(self.X), lambda: self.peer.fit(self.X), 1)

    def track_likelihood_lost(self, shape):
        self.peer.fit(self.X)
        return self.peer.score(self.X) - self.model.score(self.X)

    track_iteration.unit = track_default_fit.unit = "ratio"
    track_likelihood_lost.unit = "nats per row"
