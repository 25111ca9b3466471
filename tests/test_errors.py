"""Measurement errors, against the formulas of Bovy, Hogg and Roweis (2011); and adaptation."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from gmmfast import GaussianMixture


def posteriors(X, errors, weights, means, covariances):
    """Joints (n, K), and the true values' means (n, K, d) and covariances (n, K, d, d)."""
    found = []
    for x, S in zip(X, errors, strict=True):
        seen = ~np.isnan(x)
        T, delta = (covariances + S)[:, seen][:, :, seen], (x - means)[:, seen, None]
        gain = covariances[:, :, seen] @ np.linalg.inv(T)
        squares = (delta * np.linalg.solve(T, delta)).sum((1, 2))
        joint = np.log(weights) - (np.linalg.slogdet(2 * np.pi * T)[1] + squares) / 2
        found.append(
            (joint, means + (gain @ delta)[..., 0], covariances - gain @ covariances[:, seen])
        )
    return map(np.array, zip(*found, strict=True))


@pytest.mark.stops_early
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(("n", "d", "size"), [(31, 1, 2), (300, 2, 1), (1100, 5, 3), (70, 11, 9)])
def test_a_step_and_the_answers(layout, correlated, n, d, size, canaries):
    rng = np.random.default_rng(d)
    weights, means, covariances = naive.random_mixture(rng, size, d, layout)
    X = 50 + 2 * rng.normal(size=(n, d))
    roots = rng.normal(size=(n, d, max(d - 1, 1)))
    counts = rng.integers(3, size=n)
    errors = roots @ roots.swapaxes(1, 2) / d * (1 if correlated else np.eye(d))
    X[rng.random((n, d)) < 0.15], errors[::5], means = np.nan, 0, means + 50
    given = errors if correlated else np.where(np.isnan(X), np.nan, errors.diagonal(0, 1, 2))
    model = GaussianMixture(
        max_iter=1, tol=0, reg_covar=0, **naive.start_from(weights, means, covariances, layout)
    )
    model.fit(X, sample_weight=counts, error_covariances=given)

    joints, b, B = posteriors(
        X, errors, weights, means, naive.full_covariances(covariances, layout, size, d)
    )
    resp = softmax(joints, 1) * counts[:, None]
    centres = np.einsum("nk,nki->ki", resp, b) / resp.sum(0)[:, None]
    scatters = np.einsum(
        "nk,nkij->kij", resp, B + np.einsum("nki,nkj->nkij", b - centres, b - centres)
    )
    spreads = (
        scatters.sum(0) / resp.sum() if layout == "tied" else scatters / resp.sum(0)[:, None, None]
    )
    if layout in ("diag", "spherical"):
        spreads = (
            spreads.diagonal(0, 1, 2).mean(1)
            if layout == "spherical"
            else spreads.diagonal(0, 1, 2)
        )
    want = resp.sum(0) / resp.sum(), centres, naive.full_covariances(spreads, layout, size, d)
    naive.assert_same_mixture(naive.parameters(model), want, 1e-9)
    assert_allclose(model.lower_bound_, np.average(logsumexp(joints, 1), weights=counts))

    (joints, b, B), extra = posteriors(X, errors, *want), {"error_covariances": given}
    resp = softmax(joints, 1)
    assert_allclose(model.score_samples(X, **extra), logsumexp(joints, 1), atol=1e-9)
    assert_allclose(model.predict_proba(X, **extra), resp, atol=1e-9)
    assert_array_equal(model.predict(X, **extra), resp.argmax(1))
    filled, deviations = model.impute(X, True, **extra)
    assert_allclose(filled, np.einsum("nk,nki->ni", resp, b))
    variances = np.einsum("nk,nki->ni", resp, B.diagonal(0, 2, 3) + (b - filled[:, None]) ** 2)
    assert_allclose(deviations**2, variances, atol=1e-9)


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEV"])
@pytest.mark.parametrize("shape", [(3,), (3, 3)])
def test_zero_errors_give_the_plain_fit(kind, shape):
    X = naive.blobs(d=3, gap=4.0)[0]
    model = GaussianMixture(3, covariance_type=kind, tol=1e-6, random_state=0)
    want, zeros = naive.parameters(model.fit(X)), np.zeros((len(X), *shape))
    naive.assert_same_mixture(naive.parameters(model.fit(X, error_covariances=zeros)), want, 1e-9)
    assert_allclose(model.mahalanobis(X, error_covariances=zeros), model.mahalanobis(X))
    assert_array_equal(model.impute(X, error_covariances=zeros), X)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_true_covariances_are_recovered(dtype):
    rng = np.random.default_rng(0)
    want = naive.random_mixture(rng, 3, 3, spread=6)
    truth = GaussianMixture.from_parameters(*want).sample(30_000, 0)[0]
    roots = rng.normal(size=(30_000, 3, 3)) * 0.7
    X = truth + (roots @ rng.normal(size=(30_000, 3, 1)))[..., 0]
    errors = (roots @ roots.swapaxes(1, 2)).astype(dtype)
    model = GaussianMixture(3, random_state=0).fit(X.astype(dtype), error_covariances=errors)
    naive.assert_same_mixture(naive.parameters(model), want, 0.1, any_order=True)
    filled, deviations = model.impute(X, True, error_covariances=errors)
    assert abs(((filled - truth) / deviations).std() - 1) < 0.02


@pytest.mark.parametrize("imprecise", ["few", "many", "graded", "a cluster"])
def test_imprecise_rows_do_not_take_components(imprecise):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        truth, labels = naive.blobs(seed, (900, 700, 400), gap=8.0)
        variances = {
            "few": np.where(np.arange(2000) < 20, 1e6, 0.5),
            "many": np.where(np.arange(2000) < 700, 400, 0.5),
            "graded": 10 ** rng.uniform(-1, 4, 2000),
            "a cluster": np.where(np.arange(2000) < 60, 1e4, np.where(labels == 2, 3, 0.01)),
        }[imprecise][:, None] * np.ones(2)
        X = truth + rng.normal(size=truth.shape) * variances**0.5
        given = {"error_covariances": variances}
        model = GaussianMixture(3, random_state=seed).fit(X, **given)
        assert_allclose(np.sort(model.weights_), [0.2, 0.35, 0.45], atol=0.06)


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("negative variance in row 417", [1, -1e-9]),
        ("NaN or infinite in row 417", [np.inf, 1]),
        ("NaN or infinite in row 417", [[1, np.nan], [np.nan, 1]]),
        ("not symmetric in row 417", [[1, 0.5], [0, 1]]),
        ("not positive semi-definite in row 417", [[1e-8, 1.1], [1.1, 1e8]]),
        ("not positive semi-definite in row 417", [[0, 1e-3], [1e-3, 1]]),
        (r"shape \(600, 3\)", [1, 1, 1]),
        (r"shape \(600,\)", 1),
    ],
)
def test_bad_errors_are_named(message, fault):
    X, errors = naive.blobs()[0], np.zeros((600, *np.shape(fault)))
    errors[417], model = fault, GaussianMixture(3).fit(X)
    for call in model.fit, model.score, model.predict, model.impute:
        with pytest.raises(ValueError, match=message):
            call(X, error_covariances=errors)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_statistics_by_group(layout):
    rng = np.random.default_rng(0)
    model = GaussianMixture.from_parameters(*naive.random_mixture(rng, 4, 3, layout, 3), layout)
    X, groups = 2 * rng.normal(size=(200, 3)), rng.choice(["b", "a", "c"], 200)
    counts = rng.random(200) * (groups != "c")
    resp = naive.responsibilities(X, *naive.parameters(model)) * counts[:, None]
    found = model.statistics(X, groups, sample_weight=counts)
    assert found.groups.tolist() == ["a", "b", "c"]
    resp = resp * (groups == found.groups[:, None])[..., None]
    seconds = np.einsum("gnk,ni,nj->gkij", resp, X, X)
    want = (
        resp.sum(1),
        resp.swapaxes(1, 2) @ X,
        seconds if layout in ("full", "tied") else seconds.diagonal(0, 2, 3),
    )
    for got, whole, sums in zip(
        found, model.statistics(X, sample_weight=counts), want, strict=False
    ):
        assert_allclose(got, sums, atol=1e-10)
        assert_allclose(whole, sums.sum(0), atol=1e-10)


@pytest.mark.parametrize("layout", ["full", "diag"])
@pytest.mark.parametrize("moving", [("means",), ("weights",), ("weights", "means", "covariances")])
def test_adapt_follows_reynolds(layout, moving):
    rng = np.random.default_rng(0)
    model = GaussianMixture.from_parameters(*naive.random_mixture(rng, 4, 3, layout, 3), layout)
    X, (weights, means, covariances) = 1 + rng.normal(size=(60, 3)), naive.parameters(model)
    resp = naive.responsibilities(X, weights, means, covariances)
    counts = resp.sum(0)
    shares = (alpha := counts / (counts + 5)) * counts / 60 + (1 - alpha) * weights
    centres = (resp.T @ X + 5 * means) / (counts + 5)[:, None]
    squares = np.einsum("nk,ni,nj->kij", resp, X, X) + 5 * (
        covariances + np.einsum("ki,kj->kij", means, means)
    )
    spreads = squares / (counts + 5)[:, None, None] - np.einsum("ki,kj->kij", centres, centres)
    new = {
        "weights": shares / shares.sum(),
        "means": centres,
        "covariances": spreads * (1 if layout == "full" else np.eye(3)),
    }
    want = [
        new[name] if name in moving else old
        for name, old in zip(new, naive.parameters(model), strict=True)
    ]
    naive.assert_same_mixture(naive.parameters(model.adapt(X, 5, moving)), want, 1e-10)
    assert_array_equal(model.means_, means)


@pytest.mark.parametrize("kind", ["tied", "spherical", "VEV", "EEI"])
def test_adapt_keeps_the_constraints_and_fixed_values(kind):
    X = naive.blobs(gap=6.0)[0]
    model = GaussianMixture(3, covariance_type=kind, fixed={"means": {1: 0}}, random_state=0).fit(X)
    adapted = model.adapt(1.2 * X[:90] + 0.5, parameters=["means", "covariances"])
    GaussianMixture.from_parameters(adapted.weights_, adapted.means_, adapted.covariances_, kind)
    assert not adapted.means_[1].any() and adapted.score(1.2 * X + 0.5) > model.score(1.2 * X + 0.5)
    for message, bad in ("relevance", {"relevance": 0}), ("parameters", {"parameters": "mean"}):
        with pytest.raises(ValueError, match=message):
            model.adapt(X, **bad)
