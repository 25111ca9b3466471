"""Every route to a fit gives one model, and weights and repeats stand for one number of rows."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, load_wine

import gmmfast
from gmmfast import GaussianMixture
from gmmfast._data import Rows, Summary
from gmmfast._search.validation import Validation

pytestmark = pytest.mark.filterwarnings("ignore:The winner")
DIGITS = np.random.default_rng(0).permutation(load_digits().data)


def fit(X, size, seed=0, weights=None, **settings):
    return GaussianMixture(size, random_state=seed, **settings).fit(X, sample_weight=weights)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("n", "d", "size"), [(150, 20, 3), (60, 8, 4), (90, 40, 2)])
def test_one_partition_gives_one_model(n, d, size, kind):
    rng = np.random.default_rng(n)
    labels = np.arange(n) % size
    X = rng.normal(size=(n, d)) + 8 * rng.normal(size=(size, d))[labels]
    want = GaussianMixture(size, covariance_type=kind).fit(X, init_labels=labels)
    unshrunk = fit(X, size, covariance_type=kind, reg_covar=1e-3)
    models = [
        fit(X, size, covariance_type=kind),
        fit(X, size, covariance_type=kind, init_params="k-means++"),
        gmmfast.select(X, [size], [kind], random_state=0).best_,
        gmmfast.fit_many([X], size, covariance_type=kind, random_state=0)[0],
        unshrunk.set_params(reg_covar="auto", warm_start=True).fit(X),
    ]
    for model in models:
        assert_allclose(model.score_samples(X), want.score_samples(X), atol=1e-3)


@pytest.mark.parametrize(
    ("X", "size"),
    [
        (DIGITS[:700], 10),
        (load_wine().data, 3),
        (load_iris().data, 5),
        (naive.blobs(sizes=(9000, 6000), gap=2.0)[0], 3),
    ],
    ids=["many columns", "few rows", "repeated values", "many rows"],
)
def test_a_set_of_fit_many_gets_the_default_fit(X, size):
    for seed in range(3):
        got = gmmfast.fit_many([X, X], size, random_state=seed)[1]
        assert_allclose(got.score_samples(X), fit(X, size, seed).score_samples(X), atol=1e-6)


@pytest.mark.parametrize("X", [load_iris().data, load_wine().data, DIGITS[:300]])
@pytest.mark.parametrize("weight", [2, 1e6])
def test_equal_weights_change_nothing(X, weight):
    for seed in range(3):
        weighted = fit(X, 4, seed, np.full(len(X), weight))
        assert_allclose(weighted.score_samples(X), fit(X, 4, seed).score_samples(X), atol=1e-5)


def test_equal_weights_change_nothing_on_many_rows():
    X = np.random.default_rng(0).normal(size=(12_000, 3)) ** 3
    assert_allclose(fit(X, 3, 0, np.full(len(X), 1e6)).score(X), fit(X, 3).score(X), atol=1e-4)


def test_repeated_rows_of_whole_numbers_keep_their_shrinkage():
    once, twice = fit(DIGITS[:300], 5), fit(DIGITS[:300].repeat(2, 0), 5)
    assert_allclose(twice.score(DIGITS[300:]), once.score(DIGITS[300:]))


@pytest.mark.parametrize(
    ("X", "weights", "want"),
    [
        (DIGITS[:100].repeat(3, 0), None, 100),
        (np.arange(50.0)[:, None], np.full(50, 1000.0), 50_000),  # a histogram
        (np.eye(20).repeat(30, 0), None, 600),  # one-hot columns
        (np.r_[DIGITS[:100], np.zeros((100, 64))], None, 200),  # a point mass
        (DIGITS[:100], np.tile([1500.0, 3000], 50), 75),  # survey weights
    ],
)
def test_the_number_of_observations(X, weights, want):
    assert_allclose(Summary(Rows(X, weights)).observations, want)


@pytest.mark.parametrize("weights", [None, np.linspace(500, 3000, 200).round()])
def test_no_row_is_on_both_sides_of_a_fold(weights):
    folds = Validation([Rows(DIGITS[:100].repeat(2, 0), weights)]).folds
    assert folds
    for (kept,), left_out in folds:
        assert_array_equal(
            np.unique(np.r_[kept.X, left_out], axis=0).shape, (kept.n + len(left_out), 64)
        )


@pytest.mark.parametrize("n", [5, 15])
def test_a_few_rows_in_far_clusters_are_not_split(n):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(3 * n, 10)) + 1000 * rng.normal(size=(3, 10)).repeat(n, 0)
        assert gmmfast.select(X, random_state=seed).best_.n_components == 3
