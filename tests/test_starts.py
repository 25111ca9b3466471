"""The start reaches the maxima that a partition alone would miss, under every option."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

from gmmfast import BayesianGaussianMixture, GaussianMixture

SEEDS = range(4)


def fit(X, size, seed, given=None, **settings):
    return GaussianMixture(size, random_state=seed, **settings).fit(X, **given or {})


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_clump_inside_a_field(kind, seed):
    X = np.random.default_rng(seed).normal(size=(2500, 3))
    X[:130] = X[:130] / 25 + [0.6, -0.4, 0.2]
    assert_allclose(fit(X, 2, seed, covariance_type=kind).weights_.min(), 0.052, atol=0.005)


@pytest.mark.parametrize("seed", SEEDS)
def test_clusters_in_mostly_clutter(seed):
    rng, centres = np.random.default_rng(seed), np.array([[-9, -9], [0, 8], [10, -4]])
    X = np.r_[centres.repeat(90, 0) + rng.normal(size=(270, 2)), rng.uniform(-20, 20, (1800, 2))]
    means = fit(X, 3, seed, noise="uniform").means_
    assert np.linalg.norm(centres[:, None] - means, axis=2).min(1).max() < 1


@pytest.mark.parametrize("seed", SEEDS)
def test_the_wines_get_their_cultivars(seed):
    X, y = load_wine(return_X_y=True)
    assert adjusted_rand_score(y, fit(X, 3, seed).predict(X)) > 0.97


def test_clusters_beside_huge_columns_reach_the_likelihood_of_the_true_ones():
    """Both partitions are judged without shrinkage, so the regulariser cannot hide a gap."""
    gaps = []
    for seed in range(20):
        rng, labels = np.random.default_rng(seed), np.repeat(range(5), 150)
        X = np.c_[rng.normal(0, 5, (5, 2))[labels], np.zeros((750, 10))] + rng.normal(
            size=(750, 12)
        )
        X[:, 2:] *= 10 ** rng.uniform(1, 4, 10)
        known, found = (
            fit(X, 5, 0, {"init_labels": each}, reg_covar=1e-9).score(X)
            for each in (labels, fit(X, 5, seed).predict(X))
        )
        gaps.append(max(known - found, 0) * len(X))
    assert np.mean(gaps) < 8


@pytest.mark.parametrize("init", ["auto", "kmeans"])
def test_a_placeholder_with_a_huge_error_is_a_gap(init):
    X, labels = naive.blobs(d=4, gap=12.0)
    is_unknown = (np.random.default_rng(0).random(X.shape) < 0.3) & [False, False, True, True]
    errors = {"error_covariances": np.where(is_unknown, 1e8, 0.1)}
    model = fit(X := np.where(is_unknown, -999, X), 3, 0, errors, init_params=init)
    assert naive.mislabelled(labels, model.predict(X, **errors)) == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_slabs_about_a_fixed_null_differ_in_direction(seed):
    rng, axes = np.random.default_rng(seed), np.array([[0, 0], [3, 3], [4, -1]])
    X = axes[rng.choice(3, 2000, p=[0.8, 0.12, 0.08])] * rng.normal(size=(2000, 1))
    X += rng.normal(size=X.shape)
    errors = {"error_covariances": np.ones(X.shape)}
    model = fit(X, 3, seed, errors, fixed={"means": 0, "covariances": {0: 1e-8}})
    slabs = axes[:, :, None] * axes[:, None] + 1e-8 * np.eye(2)
    truth = GaussianMixture.from_parameters([0.8, 0.12, 0.08], np.zeros((3, 2)), slabs)
    assert model.score(X, **errors) > truth.score(X, **errors)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rare_labelled_type_keeps_its_component(seed):
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1, 2], [40, 12_000, 9000])
    X = np.array([[0, 0, 5.5], [0, 0, 0], [6, 0, 0]])[labels] + rng.normal(size=(len(labels), 3))
    known = np.where(np.arange(len(X)) < 10, 0, -1)
    assert fit(X, 3, seed, {"labels": known}).weights_[0] * len(X) < 60


@pytest.mark.parametrize("n", [900, 30_000])
def test_wild_rows_do_not_stretch_the_noise(n):
    X = np.random.default_rng(0).uniform(-30, 30, (n, 2))
    X[: n // 2] /= 20
    tame, wild = (fit(r, 1, 0, noise="uniform") for r in (X, np.r_[X, [[9e3, 0], [5, -1e5]]]))
    assert_allclose(wild.noise_density_, tame.noise_density_, 0.01)


def test_a_handful_of_points_keeps_its_two_groups():
    rng, labels = np.random.default_rng(1), np.array([0, 0, 0, 1, 1])
    sets = 7 * labels[:, None] + rng.normal(size=(200, 5, 2))
    assert sum(naive.mislabelled(labels, fit(X, 2, 0).predict(X)) > 0 for X in sets) <= 2


@pytest.mark.parametrize(("n", "gap"), [(100, 4), (60, 5)])
def test_the_bayesian_class_keeps_two_clear_groups(n, gap):
    rng, merged = np.random.default_rng(1), 0
    for _ in range(30):
        labels = rng.integers(2, size=n)
        model = BayesianGaussianMixture(n_components=10, random_state=0)
        found = model.fit_predict((gap * labels + rng.normal(size=n))[:, None])
        merged += adjusted_rand_score(labels, found) < 0.5
    assert merged <= 2


@pytest.mark.parametrize(("n", "d"), [(231, 20), (230, 20), (100, 15), (100, 16), (120, 60)])
@pytest.mark.parametrize("share", [0.5, 0.25])
def test_one_telling_column_is_found_at_any_shape(n, d, share):
    scores = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        labels = rng.random(n) < share
        X = rng.normal(size=(n, d)) + 10 * np.outer(labels, np.arange(d) == 3)
        X /= X.std(0)
        scores.append(adjusted_rand_score(labels, fit(X, 2, seed).predict(X)))
    assert np.mean(scores) > 0.9
