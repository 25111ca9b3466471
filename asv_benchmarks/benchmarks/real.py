"""The default fit on real data that scikit-learn and scikit-image ship, with a fifth held out."""

import warnings
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

from .workloads import photo


def digits():
    """With half a step of noise, so that a density has a meaning."""
    X, y = datasets.load_digits(return_X_y=True)
    return X + np.random.default_rng(0).normal(0, 0.5, X.shape), y


def faces():
    """From Labeled Faces in the Wild: 100 faces and 100 backgrounds, of 25 x 25 pixels."""
    from skimage.data import lfw_subset

    return lfw_subset().reshape(200, -1), np.arange(200) // 100


def patches():
    return photo(4000, 256, 0), None


REAL = {  # rows and labels, K, covariance type
    "wine": (partial(datasets.load_wine, return_X_y=True), 3, "full"),
    "breast cancer": (partial(datasets.load_breast_cancer, return_X_y=True), 2, "full"),
    "digits": (digits, 10, "full"),
    "digits, diagonal": (digits, 10, "diag"),
    "16 x 16 patches": (patches, 10, "full"),
    "faces": (faces, 2, "full"),
}
SEEDS = range(3)


class Problem:
    def __init__(self, name):
        load, self.size, self.kind = REAL[name]
        X, y = load()
        kept, left = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) * 4 // 5])
        self.X, self.y, self.new = X[kept], None if y is None else y[kept], X[left]

    def fit(self, module, seed):
        model = module.GaussianMixture(self.size, covariance_type=self.kind, random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(self.X)

    def agreement(self, model):
        return np.nan if self.y is None else adjusted_rand_score(self.y, model.predict(self.X))


class RealData:
    param_names = ("data",)
    params = (list(REAL),)
    timeout = 600

    def setup(self, name):
        import gmmfast

        self.problem = Problem(name)
        self.fit = partial(self.problem.fit, gmmfast)
        self.fit(0)

    def time_fit(self, name):
        self.fit(0)

    def track_disagreement(self, name):
        return 1 - np.mean([self.problem.agreement(self.fit(seed)) for seed in SEEDS])

    def track_held_out_loss(self, name):
        return -np.mean([self.fit(seed).score(self.problem.new) for seed in SEEDS])

    track_disagreement.unit = "1 - adjusted Rand index"
    track_held_out_loss.unit = "nats per row"
