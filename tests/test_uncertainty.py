"""The bootstrap, the likelihood ratio test and multiple imputation."""

import dask.array as da
import iris_reference
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_iris

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture, likelihood_ratio_test
from gmmfast._kernels import threads
from gmmfast._search import resampling

IRIS = load_iris().data
X, TRUTH = naive.blobs()


def test_standard_errors_are_mclusts():
    result = GaussianMixture(3, random_state=0).fit(IRIS).sorted().bootstrap(IRIS, 1999)
    assert_allclose(result.standard_errors["weights"], iris_reference.WEIGHT_ERRORS, 0.12)
    assert_allclose(result.standard_errors["means"], iris_reference.MEAN_ERRORS, 0.12)
    assert result.n_failed < 10 and "5.006 (0.0" in repr(result)


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEV"])
def test_errors_of_separate_clusters_have_closed_forms(kind):
    model = GaussianMixture(3, covariance_type=kind).fit(X, init_labels=TRUTH)
    result, weights, counts = model.bootstrap(X, 1000, 0), model.weights_, np.bincount(TRUTH)
    errors, sds = result.standard_errors, np.array([X[k == TRUTH].std(0) for k in range(3)])
    assert_allclose(errors["weights"], np.sqrt(weights * (1 - weights) / 600), 0.1)
    assert_allclose(errors["means"], sds / np.sqrt(counts)[:, None], 0.1)
    assert errors["covariances"].shape == model.covariances_.shape
    low, high = result.intervals(0.9)["means"]
    assert_allclose([model.means_ - low, high - model.means_], [1.645 * errors["means"]] * 2, 0.2)


@pytest.mark.filterwarnings("ignore:EM on these rows")
def test_slow_fits_do_not_understate_the_errors():
    """Against fits of fresh samples. The model's own `tol` would stop each refit at its start."""
    truth = GaussianMixture.from_parameters([0.6, 0.4], [[0], [2.5]], [1, 1], "spherical")
    sets = truth.sample(400 * 2000, 0)[0].reshape(400, -1, 1)
    model = GaussianMixture(2, random_state=0, tol=1e-2)
    found = [
        model.fit(rows).sorted().bootstrap(rows, 99).standard_errors["means"] for rows in sets[:9]
    ]
    assert_allclose(
        np.median(found, 0), gmmfast.fit_many(sets, 2, random_state=0).means_.std(0), 0.25
    )


@pytest.mark.parametrize("kind", naive.LAYOUTS)
def test_draws_are_aligned(kind):
    rng = np.random.default_rng(0)
    model = GaussianMixture.from_parameters(*naive.random_mixture(rng, 5, 3, kind), kind)
    mixture = model._read()
    draws, orders = resampling.Draws.like(mixture, 9), [rng.permutation(5) for _ in range(9)]
    draws.weights[:], draws.means[:] = mixture.weights[orders], mixture.means[orders]
    draws.converged[:], draws.covariances[:] = (
        1,
        mixture.covariances[0 if kind == "tied" else orders],
    )
    resampling._align(draws, mixture)
    assert (draws.means == mixture.means).all() and (draws.covariances == mixture.covariances).all()


def test_neither_threads_nor_a_file_change_the_draws(monkeypatch, tmp_path):
    rows = np.where(np.arange(600).reshape(-1, 4) % 31 == 30, np.nan, IRIS).astype("f4")
    model, found = GaussianMixture(2, covariance_type="VEV", random_state=0).fit(rows), []
    for workers in 1, 5:
        monkeypatch.setattr(threads, "available", lambda count=workers: count)
        found.append(model.bootstrap(rows, 60).draws["covariances"])
    assert_array_equal(*found)
    np.save(tmp_path / "x.npy", rows)
    on_file = model.bootstrap(np.load(tmp_path / "x.npy", mmap_mode="r"), 60)
    assert_allclose(on_file.draws["covariances"], found[0], atol=1e-6)


def test_weights_are_counts_of_rows():
    model = GaussianMixture(3).fit(X, init_labels=TRUTH)
    once, shares, more = (
        model.bootstrap(X, 999, 0, sample_weight=np.full(600, weight)).standard_errors["means"]
        for weight in (1, 1e-3, 100)
    )
    assert_allclose([shares, 10 * more], [once] * 2, 0.12)


def test_failures_are_reported():
    rows = np.r_[X, X[TRUTH == 0][:4] + 100]
    model = GaussianMixture(4, random_state=0).fit(rows)
    result = model.bootstrap(rows, 200)  # a resample misses four rows one time in 55
    assert len(result.draws["means"]) == 200 - result.n_failed > 190
    assert result.standard_errors["means"].max() < 1
    with pytest.warns(UserWarning, match=r"\d+ of 200 resamples failed"):
        GaussianMixture(4, random_state=0).fit(rows[:-3]).bootstrap(rows[:-3], 200)
    with pytest.raises(MemoryError, match="n_resamples"):
        model.bootstrap(rows, 10**12)


def test_other_rows_get_a_warning():
    with pytest.warns(UserWarning, match="not those of its fit"):
        GaussianMixture(3, random_state=0).fit(X).bootstrap(X + 0.5, 20)


def test_dask_is_refused_by_name():
    model, lazy = GaussianMixture().fit(X), da.from_array(X)
    calls = {
        "bootstrap": lambda: model.bootstrap(lazy),
        "n_draws": lambda: model.impute(lazy, n_draws=2),
        "likelihood_ratio_test": lambda: likelihood_ratio_test(lazy, 1),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"{name} does not support Dask"):
            call()


@pytest.mark.parametrize(("size", "want"), iris_reference.RATIOS.items())
def test_likelihood_ratios_are_mclusts(size, want):
    result = likelihood_ratio_test(
        IRIS, size, covariance_type="EEE", n_resamples=99, random_state=0
    )
    assert_allclose([result.statistic, result.pvalue], [want, 0.01], 1e-4)
    gain = result.alternative_model.score(IRIS) - result.null_model.score(IRIS)
    assert_allclose(2 * len(IRIS) * gain, result.statistic)


@pytest.mark.parametrize("case", ["one", "two", "rounded", "gaps"])
def test_the_size_of_the_test(case):
    rng, pvalues = np.random.default_rng(0), []
    for seed in range(150):
        rows = rng.normal(size=(80, 1 + (case == "gaps")))
        rows[:30] += 6 * (case == "two")
        rows[::4, 1:] = np.nan
        rows = rows.round(1) if case == "rounded" else rows
        pvalues.append(
            likelihood_ratio_test(
                rows, 1 + (case == "two"), n_resamples=19, random_state=seed
            ).pvalue
        )
    assert 0.04 < np.mean(np.array(pvalues) <= 0.1) < 0.17 and abs(np.mean(pvalues) - 0.525) < 0.08


@pytest.mark.parametrize("share", [0, 2])
def test_a_constant_or_collinear_column_does_not_change_the_test(share):
    plain, more = (
        likelihood_ratio_test(rows, 3, n_resamples=199, random_state=0).null_distribution
        for rows in (X, np.c_[X, 7 + share * X[:, 0]])
    )
    assert_allclose(more.mean(), plain.mean(), 0.15)


def test_a_test_needs_rows():
    with pytest.raises(ValueError, match=r"2 full components.*too small"):
        likelihood_ratio_test(X[:4], 1)


@pytest.mark.parametrize("kind", naive.LAYOUTS)
def test_draws_follow_the_conditional(kind):
    model = GaussianMixture.from_parameters(
        *naive.random_mixture(np.random.default_rng(1), 3, 3, kind, 2), kind
    )
    rows = np.array([[0.5, np.nan, np.nan], [1, 2, 3], [np.nan] * 3])
    draws = model.impute(rows, n_draws=20_000, random_state=0)
    assert (draws[:, ~np.isnan(rows)] == rows[~np.isnan(rows)]).all()
    for values, want in (draws[:, 0, 1:], model.condition(0, 0.5)), (draws[:, 2], model):
        assert stats.kstest(values[:, 0], want.marginal(0).cdf).pvalue > 1e-3
        assert stats.ks_2samp(values.sum(1), want.sample(20_000, 1)[0].sum(1)).pvalue > 1e-3
    assert abs(np.corrcoef(draws[:, 0, 1], draws[:, 2, 1])[0, 1]) < 0.03


@pytest.mark.parametrize(
    "errors", [None, [[0.5, 2], [9, 0]], [[[2, 1], [1, 0.5]], [[np.nan] * 2, [np.nan, 3]]]]
)
@pytest.mark.parametrize("kind", ["diag", "full"])
def test_draws_have_the_moments_that_impute_gives(errors, kind):
    cluttered = np.r_[X, np.random.default_rng(0).uniform(-9, 30, (200, 2))] @ [[1, 0.5], [0, 1]]
    model = GaussianMixture(3, covariance_type=kind, noise="uniform", random_state=0).fit(cluttered)
    del model.n_samples_seen_  # so that its parameters count as known
    rows, given = [[3, 4.0], [np.nan, 4]], {"error_covariances": errors}
    mean, std = model.impute(rows, True, **given)
    draws = model.impute(rows, n_draws=40_000, **given)
    assert (np.abs(draws.mean(0) - mean) <= 0.02 * std).all()
    assert_allclose(draws.std(0), std, 0.03)


def test_draws_keep_frames_and_seeds():
    frame = pd.DataFrame(IRIS, range(5, 155), list("abcd"), "f4").mask(IRIS > 7)
    model = GaussianMixture(2, random_state=0).fit(frame)
    first, second = model.impute(frame, n_draws=2)
    assert first[frame.notna()].equals(frame) and not first.equals(second)
    assert first.equals(model.impute(frame, n_draws=2)[0])
    with pytest.raises(ValueError, match="n_draws or return_std"):
        model.impute(frame, True, n_draws=2)


@pytest.mark.parametrize("kind", naive.LAYOUTS)
def test_the_bayesian_class_conditions_on_its_attributes(kind):
    model = BayesianGaussianMixture(n_components=4, covariance_type=kind, random_state=0).fit(IRIS)
    same = GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_, kind)
    gappy, score = np.where(IRIS > 5.5, np.nan, IRIS), model.score(IRIS[:9])
    assert_allclose(model.impute(gappy, True), same.impute(gappy, True))
    assert_allclose(
        model.marginal([2, 0]).score(IRIS[:, :2]), same.marginal([2, 0]).score(IRIS[:, :2])
    )
    assert_allclose(model.condition(2, 4.8).weights_, same.condition(2, 4.8).weights_)
    assert model.score(IRIS[:9]) == score


def test_intervals_cover_for_a_small_component():
    hits = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(300, 2))
        rows[: max(rng.binomial(300, 0.04), 4), 0] += 9
        found = GaussianMixture(2, random_state=0).fit(rows).sorted().bootstrap(rows, 199)
        true = {"weights": 0.04, "means": [9, 0], "covariances": np.eye(2)}
        ends = {name: each[:, 1] for name, each in found.intervals().items()}
        hits.append([np.mean((ends[k][0] < v) & (v < ends[k][1])) for k, v in true.items()])
    assert np.mean(hits, 0).min() > 0.925 and np.mean(hits) < 0.985


@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
def test_draws_for_new_rows_share_the_error_of_the_fit(cls):
    rows = np.random.default_rng(0).normal(size=(50, 2))
    draws = cls().fit(rows).impute(np.full((5000, 2), np.nan), n_draws=80, random_state=0)
    assert_allclose(draws.mean(1).std(0), rows.std(0) / np.sqrt(50), 0.25)


def test_draws_for_the_fits_own_rows_vary_as_its_estimate_does():
    rows = np.random.default_rng(0).normal(size=(1000, 2))
    rows[100:, 1] = np.nan
    draws = GaussianMixture().fit(rows).impute(rows, n_draws=80, random_state=0)
    assert_allclose(draws[:, :, 1].mean(1).var(), 0.9**2 / 100 + 0.9 / 1000, 0.35)
