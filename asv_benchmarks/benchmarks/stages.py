"""The kernels' stages, on one thread. Each pass adds one stage to the one before it."""

import numpy as np

from .workloads import WORKLOADS


class Stages:
    param_names = ("workload",)
    params = (["plane", "cells", "patches8", "diag"],)
    timeout = 300

    def setup(self, name):
        from gmmfast._kernels import moments, responsibilities, sweep, threads, update

        model, self.X = WORKLOADS[name].fitted(3)
        self.mixture, self.sweep, self.threads, self.update = model._read(), sweep, threads, update
        self.normalise = responsibilities.normalise
        self.moments = moments.full, moments.FULL
        if name == "diag":
            self.moments = moments.diagonal, moments.DIAGONAL

    def run(self, layout, *stages, order=None):
        with self.threads.limit(1):
            gaussians = self.mixture.gaussians._replace(layout=layout)
            self.sweep.sweep(self.X, None, gaussians, stages, order, shares=self.mixture.weights)

    def time_1_pack(self, name):
        self.run(None)

    def time_2_densities(self, name):
        self.run(self.mixture.layout)

    def time_3_responsibilities(self, name):
        self.run(self.mixture.layout, self.normalise)

    def time_4_moments(self, name):
        self.run(self.mixture.layout, self.normalise, self.moments[0], order=self.moments[1])

    def time_update(self, name):
        weights, floor = self.mixture.weights, np.zeros(self.X.shape[1])
        self.update.factorise(self.mixture.covariances, weights, floor, 0.0)

    def time_kmeans(self, name):
        from gmmfast._engine.data import sources
        from gmmfast._engine.starts import kmeans

        size = len(self.mixture.weights)
        kmeans.kmeans(sources.Rows(self.X), size, np.random.RandomState(0), max_iter=5)
