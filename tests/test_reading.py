"""Summaries, orders, one-column answers and merges."""

import itertools

import dask.array as da
import iris_reference
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import entr
from sklearn.base import clone
from sklearn.datasets import load_iris

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture

IRIS = load_iris(as_frame=True).data
X, TRUTH = naive.blobs(gap=5.0)


def test_a_summary_has_the_models_own_figures():
    model = GaussianMixture(3, random_state=0).fit(IRIS)
    exact, recorded = model.summary(IRIS), model.summary()
    for name in "aic", "bic", "icl":
        assert_allclose(exact.criteria[name], getattr(model, name)(IRIS))
    assert_allclose(recorded.criteria["bic"], model.bic(IRIS), atol=0.05)
    table = pd.DataFrame(exact.table)
    assert_allclose(table["rows"], model.predict_proba(IRIS).sum(0))
    assert_allclose(table["sepal width (cm) sd"] ** 2, model.covariances_[:, 1, 1])
    for text in repr(recorded), recorded._repr_html_():
        assert all(part in text for part in ["5.01 (0.35)", "petal width (cm)", "BIC 580.8"])
    assert max(map(len, repr(recorded).splitlines())) <= 100


def test_a_summary_shows_what_is_unusual():
    zeros = pd.DataFrame({"a<b": np.r_[X[:, 0] + 30, np.zeros(99)]})
    summary = GaussianMixture(3, random_state=0).fit(zeros).sorted().summary()
    assert "Collapsed: 0." in repr(summary) and "a&lt;b" in summary._repr_html_()
    assert "Noise has" in repr(GaussianMixture(3, noise="uniform").fit(X).summary())
    assert "regulariser's: x2." in repr(GaussianMixture(2).fit(np.c_[X, 0 * TRUTH]).summary())
    text = repr(BayesianGaussianMixture(n_components=6, random_state=0).fit(X).summary())
    assert "Unused" in text and "Collapsed" not in text
    narrow = GaussianMixture.from_parameters(
        [0.2, 0.4, 0.4], [[1e-3], [9], [99]], [1e-8, 4, 4], "VII"
    )
    assert "0.001000 (0.000100)" in repr(narrow.summary())
    shares = GaussianMixture(2).fit(X, sample_weight=np.full(600, 1 / 600))
    assert "600 rows" in repr(shares.summary())
    wide = GaussianMixture.from_parameters(
        np.full(50, 0.02), 1e-12 * np.eye(50), np.full(50, 1e-28), "spherical"
    )
    assert len(repr(wide.summary())) < 6000 and "1.0000e-12 (1.0e-14)" in repr(wide.summary())


def test_a_fits_likelihood_stays_with_it(tmp_path):
    model = GaussianMixture(3, prior="default").fit(X).set_params(prior=None).sorted()
    model.save(tmp_path / "model")
    for each in gmmfast.load(tmp_path / "model"), gmmfast.fit_many([X], 3)[0]:
        assert_allclose(each.summary().criteria["bic"], each.bic(X), atol=0.3)


@pytest.mark.stops_early
def test_a_summary_never_passes_another_bound_for_the_likelihood():
    streamed = GaussianMixture(3).partial_fit(X).partial_fit(X[:9])
    edited, early = GaussianMixture(3).fit(X), GaussianMixture(3, max_iter=1, init_params="random")
    edited.means_ += 1
    others = early, BayesianGaussianMixture(n_components=3)
    for model in (
        streamed,
        edited,
        GaussianMixture(3).fit(X).adapt(X + 1),
        *(other.fit(X) for other in others),
    ):
        assert not model.summary().criteria and "summary(X)" in repr(model.summary())
        assert_allclose(model.summary(X).criteria["log_likelihood"], model.score(X) * len(X))


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEV"])
def test_sorted_is_the_same_mixture_in_one_order(kind):
    models = [
        GaussianMixture(3, covariance_type=kind).fit(X, init_labels=(TRUTH + i) % 3) for i in (0, 1)
    ]
    first, second = (model.sorted(1) for model in models)
    assert (np.diff(first.means_[:, 1]) > 0).all() and models[1].means_[1, 1] < 1
    assert_array_equal(first.predict(X), second.predict(X))
    assert_allclose(first.precisions_, second.precisions_)
    assert_allclose(second.score_samples(X), models[1].score_samples(X))
    assert (np.diff(models[1].sorted("weights").weights_) < 0).all()


def test_sorted_renumbers_all_that_goes_by_component():
    model = GaussianMixture(3, fixed={"means": {0: [5, 0]}, "weights": "equal"}).fit(X).sorted()
    assert_array_equal(clone(model).fit(X).means_[2], [5, 0])
    stream = GaussianMixture(3, means_init=[[5, 0], [0, 5], [0, 0]]).fit(X).partial_fit(X[:99])
    want = stream.sorted("weights").partial_fit(X[99:]).means_
    assert_allclose(stream.partial_fit(X[99:]).sorted("weights").means_, want)
    tied = GaussianMixture.from_parameters([0.5, 0.5], [[0, 2], [0, 1]], [1, 1], "spherical")
    assert tied.sorted().means_[0, 1] == 1


def one_column(seed, size=4):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet([3] * size)
    means = rng.normal(0, 4, size)
    sds = rng.uniform(0.2, 2, size)
    return (
        GaussianMixture.from_parameters(weights, means[:, None], sds**2, "spherical"),
        weights,
        means,
        sds,
    )


@pytest.mark.parametrize("seed", range(8))
def test_one_column(seed):
    model, weights, means, sds = one_column(seed, 1 + seed)
    x, q = np.linspace(-30, 30, 60_001), np.array([1e-200, 1e-9, 0.1, 0.5, 0.9])
    assert_allclose(model.cdf(x[:, None]), stats.norm.cdf(x[:, None], means, sds) @ weights)
    assert_allclose(model.cdf(model.ppf(q)), q, 1e-9)
    assert_allclose(stats.norm.sf(model.ppf(1 - 2.0**-40), means, sds) @ weights, 2.0**-40, 1e-9)
    changes, found = np.flatnonzero(np.diff(model.predict(x[:, None]))), model.thresholds()
    assert_allclose(found[np.abs(found) < 30], x[changes], atol=1.1e-3)


def test_one_column_by_closed_forms():
    model = GaussianMixture.from_parameters([0.2, 0.8], [[1e9], [1e9 + 4]], [[2]], "tied")
    assert_allclose(model.thresholds() - 1e9, [2 + 2 * np.log(0.2 / 0.8) / 4], 1e-6)
    assert_array_equal(model.ppf([0, 1, np.nan]), [-np.inf, np.inf, np.nan])
    assert model.cdf(np.inf) == 1 and isinstance(model.ppf(0.5), float)
    with pytest.raises(ValueError, match="from 0 to 1, not 95"):
        model.ppf(95)
    with pytest.raises(ValueError, match=r"one column, not 2\. Take marginal"):
        GaussianMixture().fit(X).cdf(0)


@pytest.mark.parametrize(
    "model", [GaussianMixture(2, noise="uniform"), BayesianGaussianMixture(n_components=4)]
)
def test_one_column_agrees_with_predict_and_sample(model):
    model.set_params(random_state=0).fit(np.r_[X[:, 0], np.linspace(-20, 30, 60)][:, None])
    sides = (model.thresholds()[:, None] + [-1e-6, 1e-6]).reshape(-1, 1)
    assert len(sides) and np.diff(model.predict(sides))[::2].all()
    assert stats.kstest(model.sample(20_000)[0][:, 0], model.cdf).pvalue > 0.01
    assert_allclose(model.cdf(model.ppf([0.001, 0.999])), [0.001, 0.999])


def test_merges_are_mclusts():
    weights, means, variance = iris_reference.SIX
    model = GaussianMixture.from_parameters(weights, means, [variance] * 6, "EII")
    for n_clusters, want in iris_reference.MERGES.items():
        assert model.merge(IRIS.to_numpy(), n_clusters).tolist() == want
    with pytest.raises(ValueError, match="n_clusters == 7, must be <= 6"):
        model.merge(IRIS.to_numpy(), 7)


@pytest.mark.parametrize("seed", range(4))
def test_each_merge_leaves_the_least_entropy(seed):
    rng = np.random.default_rng(seed)
    model = GaussianMixture.from_parameters(*naive.random_mixture(rng, 7, 2, spread=2))
    rows, counts, groups = model.sample(300, seed)[0], rng.integers(4, size=300), np.arange(7)
    shares = model.predict_proba(rows)
    for n_clusters in range(6, 0, -1):
        options = [
            np.where(groups == b, a, groups)
            for a, b in itertools.combinations(np.unique(groups), 2)
        ]
        groups = min(options, key=lambda g: counts @ entr(shares @ np.eye(7)[g]).sum(1))
        found = model.merge(da.from_array(rows, 100), n_clusters, sample_weight=counts)
        assert_array_equal(found, np.unique(groups, return_inverse=True)[1])


def test_merges_of_remote_empty_and_noise_components():
    means = np.array([[0.0], [500], [100], [9000]])
    model = GaussianMixture.from_parameters([0.4, 0.3, 0.3, 1e-30], means, np.ones(4), "VII")
    rows = model.sample(200, 0)[0]
    assert model.merge(rows, 3).tolist() == [0, 1, 2, 1] and model.merge(rows, 2).tolist() == [
        0,
        1,
        0,
        1,
    ]
    assert GaussianMixture(3, noise="uniform").fit(X).merge(X, 1).tolist() == [0, 0, 0, -1]


def test_a_printed_selection_has_no_twins():
    result = gmmfast.select(X[:, :1], range(1, 5), random_state=0)
    shown = [tuple(line.split()[1:5]) for line in repr(result).splitlines()[2:-1]]
    assert len(set(shown)) == 5


def test_thresholds_of_many_components():
    rng = np.random.default_rng(0)
    parameters = (
        rng.dirichlet(np.ones(300)),
        rng.uniform(0, 50, (300, 1)),
        rng.uniform(0.01, 1, 300),
    )
    model = GaussianMixture.from_parameters(*parameters, "spherical")
    cuts, grid = model.thresholds(), np.linspace(0, 50, 200_001)
    changes = grid[1:][np.diff(model.predict(grid[:, None])) != 0]
    assert_allclose(cuts[(cuts > 0) & (cuts < 50)], changes, atol=3e-4)
