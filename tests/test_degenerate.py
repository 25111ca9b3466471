"""Directions with no spread: flags, categories, point masses, and fewer rows than columns."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, decomposition

from gmmfast import BayesianGaussianMixture, GaussianMixture

SEEDS = range(4)


def fit(X, n_components, seed=0, **settings):
    return GaussianMixture(n_components, random_state=seed, **settings).fit(X)


EXTRAS = {
    "rare flag": lambda rng, n: rng.random(n) < 0.002,
    "rare flag in other units": lambda rng, n: 7 + 1e4 * (rng.random(n) < 0.002),
    "flag never set in training": lambda rng, n: np.arange(n) % 500 == 1,
    "two flags": lambda rng, n: rng.random((n, 2)) < [0.02, 0.1],
    "one-hot": lambda rng, n: rng.multinomial(1, [0.6, 0.3, 0.095, 0.005], n),
}


@pytest.mark.parametrize("name", EXTRAS)
@pytest.mark.parametrize("kind", ["full", "diag", "tied", "VEV", "bayesian"])
def test_unrelated_columns_neither_hide_clusters_nor_wreck_scores(name, kind):
    for seed in SEEDS:
        X, labels = naive.blobs(seed, (1600, 1400, 1000), d=3, gap=9.0)
        X = np.c_[X, EXTRAS[name](np.random.default_rng(seed), len(X))]
        if kind == "bayesian":
            model = BayesianGaussianMixture(n_components=3, random_state=0).fit(X[::2])
        else:
            model = fit(X[::2], 3, covariance_type=kind)
        assert naive.mislabelled(labels, model.predict(X)) < 0.01
        # No floor exceeds a rare flag's own variance, so a fit may lose what one Gaussian does.
        one = fit(X[::2], 1)
        allowed = 0.5 + (one.score(X[::2]) - one.score(X[1::2]) if "rare flag" in name else 0)
        assert model.score(X[1::2]) > model.score(X[::2]) - allowed
        assert (np.diff(model.lower_bounds_) >= 0).all()


def test_a_marker_that_is_the_clustering_still_counts():
    X, labels = naive.blobs(sizes=(500, 500), d=1, gap=2.0)
    X = np.c_[labels, X]
    assert naive.mislabelled(labels, fit(X, 2).predict(X)) == 0


@pytest.mark.parametrize("rows", [20, 21, 50])
@pytest.mark.parametrize("decimals", [1, 12])
def test_plentiful_rows_get_the_maximum_likelihood(rows, decimals):
    for seed in SEEDS:
        X = np.random.default_rng(seed).normal(0, 9, (rows, 4)).round(decimals)
        assert_allclose(fit(X, 1).covariances_[0], np.cov(X.T, bias=True), rtol=1e-9)


@pytest.mark.parametrize(("size", "d"), [(100, 120), (50, 60), (40, 150), (65, 60)])
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_clusters_with_hardly_more_rows_than_columns_or_fewer(size, d, kind):
    rng = np.random.default_rng(d)
    labels = np.arange(6 * size) // 2 % 3
    X = rng.normal(size=(3, d))[labels] + rng.normal(size=(len(labels), d))
    model = fit(X[::2], 3, covariance_type=kind)
    assert naive.mislabelled(labels[::2], model.predict(X[::2])) == 0
    if size <= d:
        assert naive.mislabelled(labels, model.predict(X)) < 0.01
        assert model.score(X[1::2]) > -4 * d


@pytest.mark.parametrize("seed", range(8))
def test_a_mass_of_zeros_gets_a_component(seed):
    X, labels = naive.blobs(seed, (350, 90, 60), d=1, gap=5.0)
    X *= (labels > 0)[:, None]
    assert naive.mislabelled(np.sign(labels), fit(X, 2, seed).predict(X)) == 0


@pytest.mark.filterwarnings("ignore::gmmfast.CollapseWarning")
def test_components_on_few_rows_do_not_win_a_criterion():
    X = decomposition.PCA(8).fit_transform(datasets.load_digits().data[500:800])
    assert np.argmin([fit(X, k).bic(X) for k in range(1, 60, 3)]) < 4


@pytest.mark.parametrize("kind", ["full", "diag", "VVE"])
@pytest.mark.parametrize("extra", [lambda X: X[:, 0] * 0, lambda X: X.sum(1)])
def test_a_column_flat_for_all_is_no_collapse_and_hides_none(kind, extra):
    X, labels = naive.blobs(sizes=(300, 200, 40))
    assert not fit(np.c_[X, extra(X)], 3, covariance_type=kind).collapsed_.any()
    X[labels == 2] = 0, 20
    model = GaussianMixture(3, covariance_type=kind).fit(np.c_[X, extra(X)], init_labels=labels)
    assert_array_equal(model.collapsed_, [False, False, True])


@pytest.mark.parametrize("kind", ["full", "diag", "EVI", "VEE", "VVE", "EEV"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.stops_early
def test_plain_steps_never_lose_under_the_automatic_regulariser(kind, dtype):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        X = np.c_[rng.poisson(1, (40, 2)), rng.normal(size=(40, 2))]
        X = np.c_[X, X.sum(1)].astype(dtype)
        model = fit(X, 6, seed, covariance_type=kind, tol=0, max_iter=30, init_params="random")
        assert np.diff(model.lower_bounds_).min() > -1e-6


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize("value", [1e20, -9.96921e36, 1e12])
def test_a_fill_value_is_scored_exactly(layout, value):
    X = np.random.default_rng(0).normal(size=(1000, 3))
    X[:50, 1] = value
    model = fit(X, 2, covariance_type=layout)
    assert_allclose(np.sort(model.weights_), [0.05, 0.95])
    assert_allclose(model.score_samples(X), naive.log_density(X, *naive.parameters(model)))
    assert model.score(X) > -5
