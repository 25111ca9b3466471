"""Mixtures derived from a mixture: marginals and conditionals."""

import numpy as np

from .._kernels import product
from .mixtures import Mixture


def marginal(mixture: Mixture, columns: np.ndarray) -> Mixture:
    """The mixture of these columns alone, in this order."""
    layout, means = mixture.layout, np.ascontiguousarray(mixture.means[:, columns])
    part = Mixture.build(
        layout, mixture.weights, means, layout.columns(mixture.covariances, columns)
    )
    if mixture.noise:
        part = part._replace(noise=mixture.noise, box=mixture.box[:, columns])
    return part._replace(dof=mixture.dof)


def centred_component(mixture: Mixture, k: int) -> Mixture:
    """Component k alone, moved to the origin."""
    own, origin = [k % len(mixture.factors)], np.zeros((1, mixture.means.shape[1]))
    matrices = mixture.covariances[own], mixture.factors[own]
    return Mixture(mixture.layout, np.ones(1), origin, *matrices)


def conditional(
    mixture: Mixture, columns: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> Mixture:
    """The mixture of the other columns, given values whose responsibilities are `weights`."""
    layout, rest = mixture.layout, np.setdiff1d(np.arange(mixture.means.shape[1]), columns)
    means, covariances = mixture.means[:, rest], layout.columns(mixture.covariances, rest)
    if layout.is_square:
        # With S_gg^-1 = U U' and B = S_rg U: mean_r + B U'(values - mean_g), and S_rr - B B'.
        given = marginal(mixture, columns)
        slopes = product(mixture.covariances[:, rest[:, None], columns], given.factors)
        whitened = (given.factors.mT * (values - given.means)[:, None]).sum(2)
        means = means + (slopes * whitened[:, None]).sum(2)
        covariances = covariances - product(slopes, slopes.mT)
    part = Mixture.build(layout, weights[: len(means)], np.ascontiguousarray(means), covariances)
    if mixture.noise:
        return part._replace(noise=max(weights[-1], 1e-300), box=mixture.box[:, rest])
    return part


def correlated(z: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Standard normal draws (n, m, d), given variances (n, d) or singular covariances (n, d, d)."""
    if covariances.ndim == 2:
        return z * np.sqrt(covariances)[:, None]
    sds = np.sqrt(covariances.diagonal(0, 1, 2))[:, None]
    units = sds * sds.mT
    values, vectors = np.linalg.eigh(covariances / np.where(units > 0, units, np.inf))
    return (z * np.sqrt(values.clip(0))[:, None]) @ vectors.mT * sds
