"""Missing values, imputation, marginals and conditionals."""

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from gmmfast import BayesianGaussianMixture, GaussianMixture


def with_gaps(X, share=0.25, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def by_the_formulas(X, weights, means, covariances):
    """Log joints (n, K), completed rows (n, K, d) and conditional covariances (n, K, d, d)."""
    joints, filled = np.zeros((len(X), len(means))), np.repeat(X[:, None], len(means), 1)
    spread = np.zeros((*filled.shape, X.shape[1]))
    for i, x in enumerate(X):
        o, m = np.flatnonzero(~np.isnan(x)), np.flatnonzero(np.isnan(x))
        for k, (mean, S) in enumerate(zip(means, covariances, strict=True)):
            slopes = np.linalg.solve(S[np.ix_(o, o)], S[np.ix_(o, m)]).T
            filled[i, k, m] = mean[m] + slopes @ (x[o] - mean[o])
            spread[i, k][np.ix_(m, m)] = S[np.ix_(m, m)] - slopes @ S[np.ix_(o, m)]
            if len(o):
                joints[i, k] = multivariate_normal.logpdf(x[o], mean[o], S[np.ix_(o, o)])
    return joints + np.log(weights), filled, spread


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize(("d", "n_components"), [(1, 2), (2, 1), (5, 19), (11, 3)])
@pytest.mark.stops_early
def test_one_step_matches_the_formulas(layout, d, n_components):
    rng = np.random.default_rng(d)
    parameters = naive.random_mixture(rng, n_components, d, layout)
    given = GaussianMixture.from_parameters(*parameters, layout)
    X, w = with_gaps(rng.normal(size=(50, d))), rng.random(50)
    X[0] = np.nan
    joints, filled, spread = by_the_formulas(X, *naive.parameters(given))
    resp = softmax(joints, axis=1)
    assert_allclose(given.score_samples(X), logsumexp(joints, axis=1), atol=1e-11)
    assert_allclose(given.predict_proba(X), resp, atol=1e-12)
    assert_allclose(given.predict_proba(X[:1])[0], given.weights_)
    assert_array_equal(given.predict(X), resp.argmax(1))

    mean = np.einsum("nk,nkd->nd", resp, filled)
    variance = np.einsum(
        "nk,nkd->nd", resp, spread.diagonal(0, 2, 3) + (filled - mean[:, None]) ** 2
    )
    values, std = given.impute(X, return_std=True)
    assert_allclose([values, std], [mean, np.sqrt(variance)], atol=1e-11)
    assert_array_equal(values[~np.isnan(X)], X[~np.isnan(X)])

    model = GaussianMixture(max_iter=1, tol=0, reg_covar=0, **naive.start_from(*parameters, layout))
    model.fit(X, sample_weight=w)
    r = resp * w[:, None]
    means = np.einsum("nk,nkd->kd", r, filled) / r.sum(0)[:, None]
    deltas = filled - means
    scatters = np.einsum("nk,nkij->kij", r, deltas[..., None] * deltas[:, :, None] + spread)
    full = scatters / r.sum(0)[:, None, None]
    shaped = {"tied": scatters.sum(0) / w.sum(), "diag": full.diagonal(0, 1, 2), "full": full}
    want = shaped.get(layout, full.diagonal(0, 1, 2).mean(1))
    assert_allclose(model.means_, means, atol=1e-11)
    assert_allclose(model.covariances_, want, atol=1e-11)
    assert_allclose(model.lower_bound_, np.average(logsumexp(joints, axis=1), weights=w))


def test_monotone_pattern_has_its_closed_form():
    X = np.random.default_rng(0).multivariate_normal([1, 2], [[2, 1.2], [1.2, 1.5]], 400)
    seen = X[:, 0] < 1.5  # missing at random, but not completely
    slope, intercept = np.polyfit(*X[seen].T, 1)
    noise = np.var(X[seen, 1] - slope * X[seen, 0])
    mean, variance = X[:, 0].mean(), X[:, 0].var()
    X[~seen, 1] = np.nan
    model = GaussianMixture(reg_covar=0).fit(X)
    assert_allclose(model.means_[0], [mean, intercept + slope * mean], rtol=1e-3)
    want = [[variance, slope * variance], [slope * variance, noise + slope**2 * variance]]
    assert_allclose(model.covariances_[0], want, rtol=1e-3)


def test_direct_maximisation_finds_nothing_better():
    X = with_gaps(naive.blobs(sizes=(25, 20), gap=4.0)[0], 0.15)
    model = GaussianMixture(2, reg_covar=0, tol=1e-13, random_state=0).fit(X)
    assert (np.diff(model.lower_bounds_) > -1e-13).all()
    patterns = [
        (X[(np.isnan(X) == p).all(1)][:, ~p], ~p)
        for p in np.unique(np.isnan(X), axis=0)
        if not p.all()
    ]

    def loss(theta):
        roots, weights = np.tril(theta[6:].reshape(2, 2, 2)), softmax(theta[:2])
        means, S = theta[2:6].reshape(2, 2), roots @ roots.transpose(0, 2, 1)
        return -sum(
            naive.log_density(x, weights, means[:, o], S[:, o][:, :, o]).sum() for x, o in patterns
        )

    ours = np.r_[
        np.log(model.weights_), model.means_.ravel(), np.linalg.cholesky(model.covariances_).ravel()
    ]
    assert_allclose(minimize(loss, ours + 0.05).fun, -len(X) * model.score(X), atol=1e-6)


@pytest.mark.parametrize("init", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_copes(init):
    X, labels = naive.blobs(sizes=(7000, 5000), d=4, gap=0)
    X = with_gaps((X + 8 * labels[:, None]) * [1e-6, 1, 1e6, 1] + 50, 0.3)
    model = GaussianMixture(2, init_params=init, random_state=0).fit(X)
    assert naive.mislabelled(labels, model.predict(X)) < 0.01
    assert (np.diff(model.lower_bounds_) >= 0).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_collinear_columns_are_imputed_from_each_other(dtype):
    X = naive.blobs(gap=8.0)[0]
    X = np.c_[X, X.sum(1), np.full(len(X), 3.0)].astype(dtype)
    gappy = with_gaps(X, 0.1)
    known = np.isnan(gappy[:, :3]).sum(1) <= 1
    assert_allclose(
        GaussianMixture(3, random_state=0).fit(gappy).impute(gappy)[known], X[known], atol=0.02
    )


def test_frames():
    X = with_gaps(np.rint(10 * naive.blobs(gap=8.0)[0]), 0.1)
    want = GaussianMixture(3, random_state=0).fit(X).impute(X)
    frame = pd.DataFrame(X, columns=["a", "b"], index=np.arange(600) * 2)
    nullable = frame.astype("Int64")
    for given in (
        frame,
        nullable,
        nullable.astype(object),
        pytest.importorskip("polars").DataFrame(X, ["a", "b"]).fill_nan(None),
    ):
        got = GaussianMixture(3, random_state=0).fit(given).impute(given)
        assert type(got) is type(given) and list(got.columns) == ["a", "b"]
        assert_allclose(got.to_numpy(), want)
    assert GaussianMixture().fit(frame).impute(frame).index.equals(frame.index)
    masked = np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999)
    assert_allclose(GaussianMixture(3, random_state=0).fit(masked).impute(masked), want)


def test_refusals():
    frame = pd.DataFrame({"a": [1.0, 2, np.nan, 4], "b": np.nan})
    with pytest.raises(ValueError, match="no observed value in column 'b'"):
        GaussianMixture().fit(frame)
    bayesian, gappy = BayesianGaussianMixture().fit([[1], [2], [4]]), frame[["a"]].to_numpy()
    for method in bayesian.fit, bayesian.predict, bayesian.partial_fit:
        with pytest.raises(ValueError, match=r"NaN.*BayesianGaussianMixture"):
            method(gappy)
    with pytest.raises(ValueError, match=r"NaN.*mahalanobis"):
        GaussianMixture().fit(gappy).mahalanobis(gappy)


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "EVI", "VEV"])
def test_joint_is_marginal_times_conditional(kind):
    frame = pd.DataFrame(
        naive.blobs(d=4, gap=3.0)[0] @ np.triu(np.ones((4, 4))), columns=list("abcd")
    )
    model, rows = GaussianMixture(3, covariance_type=kind, random_state=0).fit(frame), frame[:20]
    marginal, given = model.marginal(["d", 1]), model.condition(["d", "b"], [0.5, -1])
    assert marginal.feature_names_in_.tolist() == ["d", "b"]
    assert_allclose(
        marginal.score_samples(rows[["d", "b"]]),
        model.score_samples(rows.assign(a=np.nan, c=np.nan)),
    )
    rows = rows.assign(d=0.5, b=-1.0)
    product = marginal.score_samples(rows[["d", "b"]]) + given.score_samples(rows[["a", "c"]])
    assert_allclose(product, model.score_samples(rows))
    imputed = model.impute(rows[:1].assign(a=np.nan, c=np.nan))
    assert_allclose(given.weights_ @ given.means_, imputed[["a", "c"]].iloc[0])
    assert given.sample(3)[0].shape == (3, 2)


def test_bad_columns():
    model = GaussianMixture().fit(naive.blobs()[0])
    for columns in "a", 2, [0, 0], [], 0.5, [True, False]:
        with pytest.raises(ValueError, match="column"):
            model.marginal(columns)
    for message, arguments in {
        "every column": ([0, 1], [1, 1]),
        "shape": (0, [1, 2]),
        "NaN": (0, np.nan),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.condition(*arguments)


def test_derived_models_do_not_share_their_noise():
    model = GaussianMixture(random_state=0).fit(naive.blobs(sizes=(500,))[0])
    for derive in lambda: model.condition([0], [0.0]), lambda: model.marginal([1]):
        assert 0.6 < np.std([derive().sample()[0].item() for _ in range(150)]) < 1.4
