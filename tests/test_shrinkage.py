"""Few rows for the columns: the regulariser's shrinkage, and the search along principal axes."""

import tracemalloc

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from gmmfast import GaussianMixture
from gmmfast._data import Rows
from gmmfast._em import MODELS, loop
from gmmfast._kernels import product
from gmmfast._kernels.passes import plan
from gmmfast._search import projection


def clusters(seed, n, d, size=3, gap=1.0):
    """Rows that share three factors, their labels, and as many new rows."""
    rng = np.random.default_rng(seed)
    labels = np.arange(2 * n) // 2 % size
    X = rng.normal(0, gap, (size, d))[labels] + rng.normal(size=(2 * n, d))
    X += rng.normal(size=(2 * n, 3)) @ rng.normal(0, 0.5, (3, d))
    return X[::2], labels[::2], X[1::2]


def fit(X, size=3, given=None, **settings):
    return GaussianMixture(size, random_state=0, **settings).fit(X, **given or {})


@pytest.mark.parametrize(("n", "d"), [(8, 30), (30, 30), (60, 30), (200, 30), (100, 150)])
def test_one_gaussian_predicts_new_rows_as_well_as_ledoit_and_wolfs(n, d):
    gaps = []
    for seed in range(4):
        X, _, new = clusters(seed, 400, d, 1)
        gaps.append(fit(X[:n], 1).score(new) - LedoitWolf().fit(X[:n]).score(new))
    assert np.mean(gaps) > -0.02 * d - 2 * d / n**1.5


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_borrows_and_gains_by_it(kind):
    X, labels, new = clusters(0, 30, 12)
    model = fit(X, covariance_type=kind, given={"init_labels": labels})
    plain = fit(X, covariance_type=kind, reg_covar=1e-6, given={"init_labels": labels})
    assert model.score(new) >= plain.score(new) - 1e-3
    assert np.diff(model.lower_bounds_).min(initial=0) >= 0 and not plain.shrinkage_.any()
    assert model.shrinkage_.all() == (kind not in ("EII", "VII", "EEI", "VEI"))
    assert model.shrinkage_.max() <= 1


def test_only_components_of_few_rows_borrow():
    X, labels = naive.blobs(sizes=(400, 9), d=5)
    model = fit(X, 2, {"init_labels": labels})
    assert model.shrinkage_[0] == 0 < model.shrinkage_[1]
    assert_allclose(model.covariances_[0], np.cov(X[labels == 0].T, bias=True), atol=1e-12)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_units_and_origin_do_not_matter(kind):
    X, labels, _ = clusters(1, 45, 20)
    units = np.geomspace(1e-4, 1e4, 20)
    first, second = (
        fit(rows, covariance_type=kind, given={"init_labels": labels})
        for rows in (X, (X + 5) * units)
    )
    assert_allclose(first.shrinkage_, second.shrinkage_)
    assert_allclose(first.score_samples(X), second.score_samples((X + 5) * units), atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_uneven_weights_do_not_blow_a_covariance_up(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(12, 30)), rng.integers(1, 5, 12)
    weighted, repeated = fit(X, 1, {"sample_weight": weights}), fit(X.repeat(weights, 0), 1)
    assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-9)
    assert weighted.covariances_[0].diagonal().mean() < 4


def test_gaps_count_as_fewer_rows():
    X = clusters(2, 120, 10, 1)[0]
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
    assert fit(X, 1).shrinkage_ == 0 < fit(gappy, 1).shrinkage_


def test_errors_leave_the_variance_that_they_could_hide():
    X = np.random.default_rng(0).normal(size=(400, 2)) * [3, 0.9]
    model = fit(X, 1, {"error_covariances": np.ones(X.shape)})
    assert 0.05 < model.covariances_[0, 1, 1] < 0.2  # the rows' own estimate is below zero


def test_the_digits_get_labels_and_beat_one_gaussian():
    X, y = load_digits(return_X_y=True)
    X += np.random.default_rng(0).normal(0, 0.5, X.shape)
    model = fit(X[::2], 10)
    assert adjusted_rand_score(y[::2], model.predict(X[::2])) > 0.6
    assert model.score(X[1::2]) > fit(X[::2], 1).score(X[1::2]) + 5


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("form", ["plain", "float32", "weights", "gaps", "file"])
def test_wide_clusters_are_found(kind, form, tmp_path):
    X, labels, _ = clusters(3, 160, 120, 8, 1.5)
    rng, given = np.random.default_rng(0), {}
    if form == "weights":
        given["sample_weight"] = rng.uniform(0.5, 1.5, len(X))
    elif form == "gaps":
        X[rng.random(X.shape) < 0.02] = np.nan
    elif form == "file":
        np.save(tmp_path / "rows.npy", X)
        X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    X = X.astype("float32") if form == "float32" else X
    assert naive.mislabelled(labels, fit(X, 8, given, covariance_type=kind).predict(X)) == 0


def test_bic_finds_the_number_of_clusters():
    X = clusters(4, 240, 8, gap=3.0)[0]
    assert np.argmin([fit(X, size).bic(X) for size in range(1, 8)]) == 2


def test_the_axes_span_the_leading_principal_components():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)) @ rng.choice([-1, 1], (4, 50)) + rng.normal(0, 0.1, (300, 50))
    onto, scores = projection.principal_axes(Rows(X + 7), 4, 1)
    leading = np.linalg.svd(X - X.mean(0), full_matrices=False)[0][:, :4]
    assert_allclose(np.linalg.svd(leading.T @ np.linalg.qr(scores)[0])[1], 1, atol=1e-3)
    assert_allclose(onto(X + 7), scores, atol=1e-9)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 50, 9), (33, 8, 101), (100, 3, 24)])
def test_products(shape):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, *shape[:2])), rng.normal(size=(2, *shape[1:]))
    assert_allclose(product(left, right), left @ right, atol=1e-12)
    assert_allclose(product(left[0].T.copy().T, right[0]), left[0] @ right[0], atol=1e-12)


def test_a_fit_in_place_is_the_same_fit(monkeypatch):
    X = clusters(5, 1500, 150, 25, 0.25)[0]
    fits = [fit(X, 25), fit(X, 25, n_jobs=1)]
    monkeypatch.setattr(loop, "_can_be_in_place", lambda *_: False)
    apart = fit(X, 25)
    assert apart.n_iter_ > 1
    assert_array_equal(fits[0].covariances_, fits[1].covariances_)
    assert_allclose(fits[0].lower_bounds_, apart.lower_bounds_, rtol=1e-12)
    assert_allclose(fits[0].covariances_, apart.covariances_, atol=1e-10)


def test_a_wide_fit_takes_little_more_than_twice_its_result(monkeypatch):
    X = clusters(6, 2400, 160, 60)[0].astype("float32")
    want = fit(X, 60).covariances_
    monkeypatch.setattr(plan, "_SUMS_BYTES", 1 << 22)  # as if it were larger
    plan.plan_for.cache_clear()
    tracemalloc.start()
    model = fit(X, 60)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    plan.plan_for.cache_clear()
    assert_allclose(model.covariances_, want, atol=1e-5)
    assert peak < 2.6 * (X.nbytes + 3 * model.covariances_.nbytes)
