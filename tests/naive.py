"""The formulas, slowly, in NumPy; and the data that the tests share."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax

LAYOUTS = ["full", "tied", "diag", "spherical"]


def full_covariances(covariances, layout, n_components, d):
    covariances = np.asarray(covariances, float)
    if layout in ("full", "tied"):
        return np.broadcast_to(covariances, (n_components, d, d))
    return covariances.reshape(n_components, -1, 1) * np.eye(d)


def parameters(model):
    """Weights, means and (K, d, d) covariances of a fitted estimator."""
    layout = getattr(model, "covariance_type", "full")
    if layout not in LAYOUTS:
        layout = "tied" if layout == "EEE" else "diag" if layout.endswith("I") else "full"
    covariances = full_covariances(model.covariances_, layout, *model.means_.shape)
    return np.asarray(model.weights_, float), np.asarray(model.means_, float), covariances


def log_joint(X, weights, means, covariances):
    """log(w_k N(x_i | k)), shape (n, K)."""
    columns = []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        root = np.linalg.cholesky(covariance)
        z = np.linalg.solve(root, (np.asarray(X, float) - mean).T)
        log_det = 2 * np.log(np.diag(root)).sum()
        columns.append(
            np.log(weight) - (len(mean) * np.log(2 * np.pi) + log_det + (z * z).sum(0)) / 2
        )
    return np.transpose(columns)


def log_density(X, *mixture):
    return logsumexp(log_joint(X, *mixture), axis=1)


def responsibilities(X, *mixture):
    return softmax(log_joint(X, *mixture), axis=1)


def m_step(X, resp, layout="full", reg=0.0):
    """Two-pass moments in long double: weights, means and (K, d, d) covariances."""
    X, resp = np.asarray(X, np.longdouble), np.asarray(resp, np.longdouble)
    counts, eye = resp.sum(0), np.eye(X.shape[1])
    means = resp.T @ X / counts[:, None]
    scatters = np.array([(r * (X - m).T) @ (X - m) for r, m in zip(resp.T, means, strict=True)])
    covariances = scatters / counts[:, None, None]
    if layout == "tied":
        covariances[:] = scatters.sum(0) / counts.sum()
    elif layout == "diag":
        covariances *= eye
    elif layout == "spherical":
        covariances = np.einsum("kii->k", covariances)[:, None, None] / len(eye) * eye
    return tuple(a.astype(float) for a in (counts / counts.sum(), means, covariances + reg * eye))


def random_mixture(rng, n_components, d, layout="full", spread=1.0):
    """Weights, means, and covariances in scikit-learn's shape for the layout."""
    roots = rng.normal(size=(n_components, d, d)) / np.sqrt(4 * d) + np.eye(d) * 1.5
    full = roots @ roots.transpose(0, 2, 1) / 2
    variances = np.einsum("kii->ki", full)
    shaped = {"full": full, "tied": full[0], "diag": variances, "spherical": variances[:, 0]}
    means = rng.normal(size=(n_components, d)) * spread * 2 / np.sqrt(d)
    return rng.dirichlet(np.full(n_components, 20)), means, shaped[layout].copy()


def start_from(weights, means, covariances, layout):
    """Settings that begin a fit at this mixture."""
    precisions = np.linalg.inv(covariances) if layout in ("full", "tied") else 1 / covariances
    return {
        "n_components": len(weights),
        "covariance_type": layout,
        "weights_init": weights,
        "means_init": means,
        "precisions_init": precisions,
    }


def blobs(seed=0, sizes=(300, 200, 100), d=2, gap=20.0):
    """Unit Gaussians `gap` apart, shuffled, with their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = np.zeros((len(sizes), d))
    for k in range(1, len(sizes)):
        centres[k, (k - 1) % d] = gap * (1 + (k - 1) // d)
    return centres[labels] + rng.normal(size=(len(labels), d)), labels


def mislabelled(truth, labels):
    table = np.zeros((truth.max() + 1, max(truth.max(), labels.max()) + 1))
    np.add.at(table, (truth, labels), 1)
    return 1 - table[linear_sum_assignment(-table)].sum() / len(truth)


def assert_same_mixture(got, want, tol, any_order=False):
    """Weights to `tol`, means to `tol` standard deviations, and covariances relative to those."""
    order = np.arange(len(want[0]))
    spreads = np.sqrt(np.einsum("kii->ki", want[2]))
    if any_order:
        distances = (((want[1][:, None] - got[1]) / spreads[:, None]) ** 2).sum(2)
        order = linear_sum_assignment(distances)[1]
    units = 1, spreads, spreads[:, :, None] * spreads[:, None]
    for a, b, unit in zip(got, want, units, strict=True):
        np.testing.assert_array_less(np.abs(a[order] - b) / unit, tol)
