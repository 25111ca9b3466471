"""Mixtures and rows derived from a mixture: marginals, conditionals and random draws."""

import numpy as np
from scipy.linalg import solve_triangular

from .._kernels.update import times_transpose
from .data.sources import Rows
from .mixture import Mixture
from .predictions import Question, per_row


def _part(mixture: Mixture, columns: np.ndarray) -> np.ndarray:
    covariances = mixture.covariances
    if mixture.is_square:
        return covariances[:, columns[:, None], columns]
    return covariances if mixture.layout == "spherical" else covariances[:, columns]


def marginal(mixture: Mixture, columns: np.ndarray) -> Mixture:
    """The mixture of these columns alone, in this order."""
    means = np.ascontiguousarray(mixture.means[:, columns])
    return Mixture.build(mixture.layout, mixture.weights, means, _part(mixture, columns))


def conditional(mixture: Mixture, columns: np.ndarray, values: np.ndarray) -> Mixture:
    """The mixture of the other columns, given these values."""
    rest = np.setdiff1d(np.arange(mixture.means.shape[1]), columns)
    given = marginal(mixture, columns)
    weights = per_row(Rows(values[None]), Question(given, "probabilities"))[0]
    means, covariances = mixture.means[:, rest], _part(mixture, rest)
    if mixture.is_square:
        # With S_gg^-1 = U U' and B = S_rg U: mean_r + B U'(values - mean_g), and S_rr - B B'.
        transposed = given.factors.swapaxes(1, 2)
        slopes = times_transpose(mixture.covariances[:, rest[:, None], columns], transposed)
        whitened = (transposed * (values - given.means)[:, None]).sum(2)
        means = means + (slopes * whitened[:, None]).sum(2)
        covariances = covariances - times_transpose(slopes, slopes)
    return Mixture.build(mixture.layout, weights, np.ascontiguousarray(means), covariances)


def sample(
    mixture: Mixture, n: int, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows (n, d) and their components (n,)."""
    n_components, d = mixture.means.shape
    labels = random.choice(n_components, n, p=mixture.weights / mixture.weights.sum())
    X = random.standard_normal((n, d))
    if not mixture.is_square:
        X /= mixture.factors[labels]
        return X + mixture.means[labels], labels
    # The precision is U U', so the solution of U'x = z has the covariance.
    order, ends = np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))
    for k, rows in enumerate(np.split(order, ends[:-1])):
        if len(rows):
            factor = mixture.factors[k % len(mixture.factors)]
            X[rows] = solve_triangular(factor, X[rows].T, trans="T").T
    return X + mixture.means[labels], labels
