"""Fits and scores that share no code and no default with gmmfast, to judge its answers by."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp
from sklearn.covariance import LedoitWolf
from sklearn.mixture import GaussianMixture

RIDGES = 1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3  # of each column's variance


class Gaussians(NamedTuple):
    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    covariances: np.ndarray  # (K, d, d)
    noise: float = 0.0  # a constant density, times its weight

    @classmethod
    def of(cls, model):
        size, d = model.means_.shape
        covariances = model.covariances_
        if model.covariance_type == "diag":
            covariances = covariances[:, :, None] * np.eye(d)
        noise = getattr(model, "noise_weight_", 0) * getattr(model, "noise_density_", 0)
        return cls(model.weights_, model.means_, np.broadcast_to(covariances, (size, d, d)), noise)

    def joints(self, X, steps):
        """Return log(weight * density) of shape (K, n), for rows that are rounded to `steps`."""
        varies, found = ~np.isnan(steps), []
        for weight, mean, covariance in zip(*self[:3], strict=True):
            widened = covariance + np.diag(steps**2 / 12)
            root = np.linalg.cholesky(widened[np.ix_(varies, varies)])
            distances = np.square(solve_triangular(root, (X - mean)[:, varies].T, lower=True))
            norm = np.log(root.diagonal() * np.sqrt(2 * np.pi)).sum()
            found.append(np.log(weight) - distances.sum(0) / 2 - norm)
        return np.array(found)

    def score(self, X, steps):
        """Return a mean log density that pays nothing for a spike on a repeated value.

        Each value is spread over its column's step, and each variance is widened by as much.
        """
        spread = X + np.nan_to_num(steps) * np.random.default_rng(0).uniform(-0.5, 0.5, X.shape)
        with np.errstate(divide="ignore"):
            noise = np.log(self.noise)
        return np.logaddexp(logsumexp(self.joints(spread, steps), 0), noise).mean()


def steps_of(X):
    """Return each column's least spacing: zero if no value repeats, and NaN if it is constant."""
    steps = []
    for values in map(np.unique, X.T):
        spacing = np.diff(values).min() if len(values) > 1 else np.nan
        steps.append(0.0 if len(values) == len(X) else spacing)
    return np.array(steps)


def from_truth(X, truth, covariance_type, new, steps):
    """Return the Gaussians of the true clusters, in which the label -1 is uniform noise.

    They are the sample's or Ledoit and Wolf's, whichever score the new rows higher.
    """
    groups = [X[truth == k] for k in range(truth.max() + 1)]
    weights = np.array([len(group) for group in groups]) / len(X)
    means = np.array([group.mean(0) for group in groups])
    noise = np.mean(truth < 0) / np.ptp(X, axis=0).clip(1e-9).prod()
    units = X.std(0).clip(1e-9)
    options = []
    for shrinks in False, True:
        covariances = []
        for group in groups:
            standard = (group - group.mean(0)) / units
            found = LedoitWolf().fit(standard).covariance_ if shrinks else standard.T @ standard
            found = found / (1 if shrinks else len(group)) + 1e-9 * np.eye(len(units))
            covariances.append(found * np.outer(units, units))
        covariances = np.array(covariances)
        if covariance_type == "tied":
            covariances[:] = np.average(covariances, 0, weights)
        elif covariance_type == "diag":
            covariances *= np.eye(len(units))
        options.append(Gaussians(weights, means, covariances, noise))
    return max(options, key=lambda each: each.score(new, steps))


def with_best_ridge(X, size, seed, new, steps):
    """Return scikit-learn's fit to standardised rows, with the ridge that suits the new rows."""
    centre, units, options = X.mean(0), X.std(0).clip(1e-9), []
    for ridge in RIDGES:
        with warnings.catch_warnings(action="ignore"):
            model = GaussianMixture(size, reg_covar=ridge, random_state=seed)
            model.fit((X - centre) / units)
        covariances = model.covariances_ * np.outer(units, units)
        options.append(Gaussians(model.weights_, model.means_ * units + centre, covariances))
    return max(options, key=lambda each: each.score(new, steps))
