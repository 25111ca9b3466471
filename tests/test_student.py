"""StudentMixture, against SciPy's density, a naive step, and R's teigen."""

import dask.array as da
import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import estimator_checks
from test_pickles import through_file, through_pickle

import gmmfast
from gmmfast import GaussianMixture, StudentMixture
from gmmfast._em import MODELS
from gmmfast._kernels import gamma, threads


def populations(seed, dof, sizes=(1900, 1200, 700, 200), d=4):
    rng, labels = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    centres = 4.5 * np.eye(d)[: len(sizes)]
    z = rng.normal(size=(len(labels), d)) / np.sqrt(rng.chisquare(dof, (len(labels), 1)) / dof)
    return centres[labels] + z, labels, centres


X, LABELS, _ = populations(0, 4, (300, 200, 100), 3)


def joints(model, rows):
    size, d = model.means_.shape
    scales = naive.full_covariances(model.scales_, model._read().layout.name, size, d)
    each = map(stats.multivariate_t, model.means_, scales, model.dof_)
    return np.transpose([t.logpdf(rows) for t in each]) + np.log(model.weights_)


@estimator_checks.parametrize_with_checks([StudentMixture()])
@pytest.mark.stops_early
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_gamma_functions():
    for x in np.geomspace(1e-3, 1e4, 30):
        want = special.gammaln(x), special.digamma(x), special.polygamma(1, x)
        assert_allclose([gamma.log_gamma(x), gamma.digamma(x), gamma.trigamma(x)], want, 1e-10)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("dof", ["shared", "each", 2.5])
def test_densities_are_scipys_and_the_record_rises(kind, dof):
    model = StudentMixture(3, covariance_type=kind, dof=dof, random_state=0).fit(X)
    want = joints(model, X)
    assert_allclose(model.score_samples(X), special.logsumexp(want, 1))
    assert_allclose(model.predict_proba(X), special.softmax(want, 1), atol=1e-9)
    assert_array_equal(model.predict(X), want.argmax(1))
    assert np.diff(model.lower_bounds_).min(initial=0) >= 0
    assert len(set(model.dof_)) == (3 if dof == "each" else 1)
    free = MODELS[kind].n_parameters(3, 3) + {"shared": 1, "each": 3}.get(dof, 0)
    assert_allclose(model.bic(X), free * np.log(600) - 1200 * model.score(X))


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", naive.LAYOUTS)
def test_a_step_is_the_naive_one(kind):
    model = StudentMixture(3, covariance_type=kind, dof=3, tol=0, reg_covar=0, max_iter=1)
    weights = 1 + np.arange(600) % 3
    model.set_params(warm_start=True).fit(X, init_labels=LABELS)
    r = special.softmax(joints(model, X), 1) * weights[:, None]
    ru = r * 6 / (3 + model.mahalanobis(X))
    _, means, scales = naive.m_step(X, ru, kind)
    scales *= ru.sum() / r.sum() if kind == "tied" else (ru.sum(0) / r.sum(0))[:, None, None]
    model.fit(X, sample_weight=weights)
    assert_allclose(model.weights_, r.sum(0) / r.sum())
    assert_allclose(model.means_, means)
    assert_allclose(naive.full_covariances(model.scales_, kind, 3, 3), scales, atol=1e-12)


@pytest.mark.parametrize("dof", [1.5, 4, 15])
def test_one_column_reaches_scipys_maximum(dof):
    x = np.random.default_rng(0).standard_t(dof, 3000)
    found = stats.t.logpdf(x, *stats.t.fit(x)).sum()
    model = StudentMixture().fit(x[:, None])
    assert_allclose(3000 * model.score(x[:, None]), found, atol=0.01)


@pytest.mark.parametrize("dof", [3, 5])
@pytest.mark.parametrize("seed", range(5))
def test_a_small_population_keeps_its_component(dof, seed):
    rows, labels, centres = populations(seed, dof)
    logs = [stats.multivariate_t(centre, df=dof).logpdf(rows) for centre in centres]
    best = adjusted_rand_score(labels, (np.transpose(logs) + np.log(np.bincount(labels))).argmax(1))
    found = StudentMixture(4, random_state=seed).fit_predict(rows)
    assert adjusted_rand_score(labels, found) > best - 0.02


def test_select_finds_the_number():
    best = gmmfast.select(X, range(1, 6), ["EII", "VVV"], random_state=0, family="student").best_
    assert type(best) is StudentMixture and (best.covariance_type, best.n_components) == ("EII", 3)
    with pytest.raises(ValueError, match="does not support noise"):
        gmmfast.select(X, family="student", noise="uniform")


@pytest.mark.parametrize("dof", ["shared", "each"])
def test_gaussian_rows_give_the_gaussian_fit_without_a_crawl(dof):
    rows = naive.blobs(sizes=(9000, 6000), gap=5.0)[0]
    model = StudentMixture(2, dof=dof, random_state=0).fit(rows)
    assert model.dof_.min() > 50 and model.n_iter_ < 50  # EM's own step takes thousands
    assert_allclose(model.score(rows), GaussianMixture(2).fit(rows).score(rows), atol=2e-4)


@pytest.mark.parametrize(("d", "share"), [(1, 0.55), (1, 0.8), (5, 0.3)])
def test_repeated_values_do_not_pinch_the_scale(d, share):
    rows = np.random.default_rng(0).normal(size=(1000, d))
    rows[: int(1000 * share)] = 0
    assert np.linalg.eigvalsh(StudentMixture().fit(rows).scales_).min() > 0.005


def test_a_mass_of_zeros_leaves_the_tails_to_the_other_rows():
    rows = np.random.default_rng(0).normal(size=(1000, 3))
    rows[:600] = 0
    model = StudentMixture(2, random_state=0).fit(rows).sorted("weights")
    assert_allclose(model.weights_, [0.6, 0.4], atol=1e-3)
    assert model.collapsed_.tolist() == [True, False] and model.dof_[0] > 20


@pytest.mark.parametrize("form", ["float32", "file", "dask", "weights", "threads"])
def test_every_source_gives_one_fit(form, tmp_path, monkeypatch):
    rows, given = np.tile(X, (6, 1)), {"init_labels": np.tile(LABELS, 6)}
    want = StudentMixture(3, dof="each").fit(rows, **given)
    np.save(tmp_path / "rows.npy", rows)
    monkeypatch.setattr(threads, "available", lambda: 7 if form == "threads" else 1)
    if form == "weights":
        rows, given = X, {"init_labels": LABELS, "sample_weight": np.full(600, 6)}
    forms = {"float32": rows.astype("f4"), "file": np.load(tmp_path / "rows.npy", mmap_mode="r")}
    rows = da.from_array(rows, 1000) if form == "dask" else forms.get(form, rows)
    got = StudentMixture(3, dof="each").fit(rows, **given)
    assert_allclose(got.dof_, want.dof_, 5e-3)
    assert_allclose(got.scales_, want.scales_, atol=2e-3)


def test_it_samples_saves_reports_and_is_drawn():
    model = StudentMixture(3, dof="each", random_state=0).fit(X).sorted()
    for copy in through_file(model), through_pickle(model):
        assert_array_equal(copy.score_samples(X), model.score_samples(X))
    rows, labels = model.sample(30_000)
    distances = model.mahalanobis(rows)[labels == 0, 0]
    assert stats.kstest(distances / 3, stats.f(3, model.dof_[0]).cdf).pvalue > 1e-3
    part = model.marginal([0, 2])
    assert_array_equal(part.dof_, model.dof_)
    assert_allclose(part.score_samples(X[:, ::2]), special.logsumexp(joints(part, X[:, ::2]), 1))
    summary = model.summary(X)
    assert_allclose(summary.criteria["bic"], model.bic(X))
    assert [row["dof"] for row in summary.table] == model.dof_.tolist() and "scale" in repr(summary)
    assert gmmfast.plot.pairs(model, X).shape == (3, 3) and gmmfast.plot.density(model, X)
    assert not hasattr(model, "covariances_") and not hasattr(model, "partial_fit")


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.fit(X * [1, 1, np.nan]),
        lambda model: model.predict(X * [1, 1, np.nan]),
        lambda model: model.marginal(0).cdf(0),
        lambda model: model.to_sklearn(),
    ],
)
def test_what_does_not_compose_is_refused_by_name(call):
    with pytest.raises(ValueError, match="StudentMixture does not"):
        call(StudentMixture().fit(X))
