"""Small data, where the time around the arithmetic counts: one fit, a grid, and many fits."""

import numpy as np
from sklearn import datasets, mixture

from .workloads import overlapping, ratio, separated


def genes(m, n=200):
    """(m, n): each gene is off in some cells and on in the rest."""
    random = np.random.default_rng(0)
    is_on = random.random((m, n)) < random.uniform(0.2, 0.8, (m, 1))
    return random.normal(size=(m, n)) + is_on * random.uniform(2, 6, (m, 1))


SETS = {
    "gene": lambda: (genes(1).T, 2),
    "iris": lambda: (datasets.load_iris().data, 3),
    "wine": lambda: (datasets.load_wine().data, 3),
    "separated": lambda: (separated(2000, 8, 5), 5),
    "overlapping": lambda: (overlapping(5000, 4, 6), 6),
}


class SmallFit:
    param_names = ("data",)
    params = (list(SETS),)

    def setup(self, name):
        from gmmfast import GaussianMixture

        self.X, size = SETS[name]()
        self.ours = GaussianMixture(size, random_state=0).fit(self.X)
        self.theirs = mixture.GaussianMixture(size, random_state=0)

    def time_fit(self, name):
        self.ours.fit(self.X)

    def track_against_sklearn(self, name):
        return ratio(lambda: self.ours.fit(self.X), lambda: self.theirs.fit(self.X), 9)

    track_against_sklearn.unit = "ratio"


class SmallSelect:
    def setup(self):
        from gmmfast import select

        self.X, self.select = genes(1).T, select
        self.time_one_to_three()

    def time_one_to_three(self):
        self.select(self.X, range(1, 4), random_state=0)

    def track_against_sklearn(self):
        models = [mixture.GaussianMixture(size, random_state=0) for size in range(1, 4)]
        return ratio(self.time_one_to_three, lambda: [m.fit(self.X).bic(self.X) for m in models], 9)

    track_against_sklearn.unit = "ratio"


class Bootstrap:
    def setup(self):
        from gmmfast import GaussianMixture

        self.X = datasets.load_iris().data
        self.model = GaussianMixture(3, random_state=0, n_jobs=1).fit(self.X)
        self.time_iris()

    def time_iris(self):
        self.model.bootstrap(self.X, 1999)

    def track_against_sklearn(self):
        """A loop of its default fits, on a twentieth of the resamples."""
        resamples = np.random.default_rng(0).integers(150, size=(100, 150))
        model = mixture.GaussianMixture(3, random_state=0)
        return (
            ratio(self.time_iris, lambda: [model.fit(self.X[rows]) for rows in resamples]) / 19.99
        )

    track_against_sklearn.unit = "ratio"


class FitMany:
    rounds, repeat, number, timeout = 1, 3, 1, 300

    def setup(self):
        from gmmfast import fit_many

        self.sets, self.fit_many = genes(20_000), fit_many
        self.result = fit_many(self.sets, random_state=0)

    def time_fit(self):
        self.fit_many(self.sets, random_state=0)

    def time_predict(self):
        self.result.predict(self.sets)

    def track_against_sklearn(self):
        """A loop of its fits, on a hundredth of the sets."""
        sets, model = self.sets[:200, :, None], mixture.GaussianMixture(2, random_state=0)
        return ratio(self.time_fit, lambda: [model.fit(X) for X in sets], 2) / 100

    track_against_sklearn.unit = "ratio"

    def track_less_likely_than_sklearn(self):
        sets, model = self.sets[:500, :, None], mixture.GaussianMixture(2, random_state=0)
        theirs = np.array([model.fit(X).score_samples(X).sum() for X in sets])
        return 100 * np.mean(self.result.log_likelihoods_[:500] < theirs - 1e-3)

    track_less_likely_than_sklearn.unit = "% of sets"
