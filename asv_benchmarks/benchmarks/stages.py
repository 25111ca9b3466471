"""The kernels' stages, on one thread. Each pass adds one stage to the one before it."""

import numpy as np

from .workloads import WORKLOADS


class Stages:
    param_names = ("workload",)
    params = (["plane", "cells", "patches8", "diag"],)
    timeout = 300

    def setup(self, name):
        from gmmfast import _data
        from gmmfast._em import sweep
        from gmmfast._kernels import threads
        from gmmfast._kernels.passes import plan, responsibilities

        model, self.X = WORKLOADS[name].fitted(3)
        self.mixture, self.sweep, self.threads, self.plan = model._read(), sweep, threads, plan
        self.block = _data.Block(self.X)
        self.layout, self.stages = self.mixture.layout, (responsibilities.normalise,)

    def run(self, *program):
        with self.threads.limit(1):
            task = self.sweep.Pass(self.mixture, self.plan.Program(*program))
            if task.program.moments:
                task = task._replace(layout=self.layout.own, shares=self.mixture.weights)
                self.sweep.take_moments(task, self.block)
            else:
                self.sweep.write_answers(task, self.block, {})

    def time_1_pack(self, name):
        self.run(None, ())

    def time_2_densities(self, name):
        self.run(self.layout.density, ())

    def time_3_responsibilities(self, name):
        self.run(self.layout.density, self.stages)

    def time_4_moments(self, name):
        self.run(self.layout.density, self.stages, self.layout.moments)

    def time_update(self, name):
        self.layout.factorise(self.mixture.covariances)

    def time_kmeans(self, name):
        from gmmfast._data import sources
        from gmmfast._search import kmeans

        size = len(self.mixture.weights)
        kmeans.kmeans(sources.Rows(self.X), size, np.random.RandomState(0), max_iter=5)
