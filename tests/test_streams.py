import copy
import pickle

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture

X = naive.blobs(sizes=(20_000, 12_000, 6000, 2000), d=3, gap=3.5)[0] * [1e-4, 1, 1e4]


def feed(model, rows, sizes):
    ends = np.cumsum(np.resize(sizes, len(rows)))
    for batch in np.split(rows, ends[ends < len(rows)]):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("sizes", [[1, 1, 2, 700], [97], [25_000]])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "VEV"])
def test_one_pass_is_near_the_batch_fit(kind, sizes):
    best = GaussianMixture(4, covariance_type=kind, random_state=0).fit(X).score(X)
    model = feed(GaussianMixture(4, covariance_type=kind, random_state=0), X, sizes)
    assert model.score(X) > best - 0.005
    assert model.n_samples_seen_ == len(X) and len(pickle.dumps(model)) < 10_000


def test_the_first_row_already_gives_a_model():
    model = GaussianMixture(4).partial_fit([[1.0, np.nan]])
    assert np.isfinite(model.score([[1.0, 2]]))


def test_bayesian_gaps_and_weights():
    best = GaussianMixture(4, random_state=0).fit(X).score(X)
    assert (
        feed(BayesianGaussianMixture(n_components=4, random_state=0), X, [3, 2000]).score(X)
        > best - 0.01
    )
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    assert feed(GaussianMixture(4, random_state=0), gappy, [2, 3000]).score(X) > best - 0.01
    weighted, repeated = (GaussianMixture(4, random_state=0).fit(X[:500]) for _ in range(2))
    times = np.arange(900) % 3
    weighted.partial_fit(X[:900], sample_weight=times)
    assert_allclose(weighted.means_, repeated.partial_fit(np.repeat(X[:900], times, 0)).means_)


def test_it_goes_on_from_a_fitted_or_edited_model():
    model = GaussianMixture(4, random_state=0).fit(X[:2000])
    start = model.score(X)
    assert_allclose(model.partial_fit(X[2000:2001]).score(X), start, atol=1e-3)
    assert feed(model, X[2001:], [500]).score(X) > start
    model.means_[:, 1] += 100
    assert (model.partial_fit(X[:1] + np.array([0, 100, 0])).means_[:, 1] > 90).all()


def test_half_life_follows_drift():
    rng, ends = np.random.default_rng(0), []
    for half_life in None, 500:
        model = GaussianMixture(2, half_life=half_life, random_state=0)
        for position in np.linspace(0, 6, 200):
            model.partial_fit(
                rng.normal(size=(200, 2)) + [position, 0] + [0, 9] * rng.integers(2, size=(200, 1))
            )
        ends.append(model.means_[:, 0])
    assert (ends[0] < 5).all() and np.abs(ends[1] - 6).max() < 0.25


@pytest.mark.parametrize("stop", [3, 2000, 20_000])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_rejected_batches_and_saving_change_nothing(stop, dtype, tmp_path):
    """A warm-up's rows are not saved, so it is copied."""
    rows = X.astype(dtype)
    model = feed(GaussianMixture(4, covariance_type="VVE"), rows[:stop], [1000])
    model.save(tmp_path / "m.npz")
    resumed = gmmfast.load(tmp_path / "m.npz") if stop > 8192 else copy.deepcopy(model)
    for bad in [[np.inf, 0, 0]], [[1.0, 2]], [[1e200, 0, 0]], np.empty((0, 3)):
        with pytest.raises(ValueError, match=r"infinity|features|large|spread|0 sample"):
            resumed.partial_fit(bad)
    for each in model, resumed:
        feed(each, rows[stop:], [3000])
    assert_array_equal(resumed.covariances_, model.covariances_)


def test_a_jump_does_not_lose_a_component():
    rows = naive.blobs(sizes=(15_000, 15_000), d=3, gap=8.0)[0]
    rows[10_000:] += 20
    model = feed(GaussianMixture(2, half_life=500, random_state=0), rows, [100])
    assert_allclose(model.weights_, 0.5, atol=0.06)


def test_a_column_that_starts_to_vary_gets_its_own_scale():
    rows = 1e-6 * naive.blobs(sizes=(15_000, 15_000), d=3)[0]
    rows[:9000, 2] = 0
    model = feed(GaussianMixture(2, half_life=500, random_state=0), rows, [100])
    assert_allclose(model.covariances_[:, 2, 2], 1e-12, rtol=0.2)


@pytest.mark.parametrize("weight", [1e4, 1e-4])
@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
def test_the_unit_of_the_weights_does_not_end_the_warm_up(weight, cls):
    rows, labels = naive.blobs(sizes=(100, 80, 60), gap=9.0)
    model = cls(n_components=3, random_state=0)
    for batch in np.split(rows, 120):
        model.partial_fit(batch, sample_weight=np.full(2, weight))
    assert naive.mislabelled(labels, model.predict(rows)) == 0
    assert_allclose(model.n_samples_seen_, 240 * weight)


@pytest.mark.parametrize("half_life", [1e9, 1e4])
def test_a_small_component_outlives_batches_without_it(half_life):
    rows = naive.blobs(sizes=(100_000, 100_000, 6), gap=30.0)[0]
    model = GaussianMixture(3, half_life=half_life, random_state=0).fit(rows)
    means = model.means_
    assert_allclose(feed(model, rows[rows[:, 1] < 9][:2000], [50]).means_, means, atol=0.05)


@pytest.mark.parametrize("size", [1, 37, 5000])
@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEV", "bayesian"])
def test_a_cluster_that_arrives_late_gets_a_component(kind, size):
    rows, labels = naive.blobs(size, (12_000, 600, 600), gap=10.0)
    order = np.argsort(labels)
    rows, labels = rows[order], labels[order]
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    if kind == "bayesian":
        model = BayesianGaussianMixture(n_components=3, random_state=0)
    feed(feed(model, rows[:12_000], [3000]), rows[12_000:], [size])
    assert naive.mislabelled(labels, model.predict(rows)) < 0.002


def test_outliers_do_not_cost_a_cluster_its_component():
    rows, labels = naive.blobs(sizes=(10_000, 10_000, 10_000), gap=6.0)
    rows[10_000::1500] -= 12
    model = feed(GaussianMixture(3, random_state=0), rows, [200])
    assert naive.mislabelled(labels, model.predict(rows)) < 0.005


def test_a_flag_that_is_first_set_late_scores_as_under_one_gaussian():
    rows = np.c_[naive.blobs(sizes=(10_000, 10_000))[0], np.arange(20_000) % 9500 == 9499]
    least = feed(GaussianMixture(2, random_state=0), rows, [500]).score_samples(rows).min()
    assert least > GaussianMixture().fit(rows).score_samples(rows).min()


def test_float32_weights_need_not_sum_to_exactly_one(tmp_path):
    model = GaussianMixture(4, random_state=0).fit(X[:2000].astype("f4"))
    model.weights_ = np.array([0.2878181, 0.50672555, 0.05560716, 0.14984918], "f4") * (1 + 3e-7)
    model.save(tmp_path / "m.npz")
    again = GaussianMixture(4, weights_init=model.weights_, random_state=0).fit(X[:2000])
    assert again.converged_ and (gmmfast.load(tmp_path / "m.npz").weights_ == model.weights_).all()
