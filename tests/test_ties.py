"""Repeated values and heavy rows count for what they tell."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from test_pickles import through_file

import gmmfast
from gmmfast import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::gmmfast.CollapseWarning", "ignore:The winner")


def saturated(rng, n):
    is_high, is_capped = rng.random((2, n)) < [[0.4], [0.04]]
    x = np.where(is_high, rng.normal(600, 70, n), rng.normal(280, 60, n))
    return np.where(is_capped, 1023, x)[:, None], 1 * (is_high | is_capped)


@pytest.mark.parametrize("how", ["fit", "select", "fit_many", "partial_fit"])
@pytest.mark.parametrize("n", [2000, 15_000])
def test_a_detectors_limit_takes_no_population_its_component(how, n):
    X, labels = saturated(np.random.default_rng(n), n)
    model = {
        "select": lambda: gmmfast.select(X, 2, "VII", random_state=0).best_,
        "fit_many": lambda: gmmfast.fit_many([X], random_state=0)[0],
    }.get(how, lambda: getattr(GaussianMixture(2, random_state=0), how)(X))()
    assert naive.mislabelled(labels, model.predict(X)) < 0.05


def test_ambient_counts_are_one_component():
    rng = np.random.default_rng(1)
    is_carrier = rng.random((8, 2000)) < 0.02
    logs = np.log1p(rng.poisson(0.15 + 70 * is_carrier))
    assert_array_equal(gmmfast.fit_many(logs, random_state=0).predict(logs), is_carrier)


def test_smooth_counts_are_rarely_trimodal():
    logs = np.log1p(np.random.default_rng(0).poisson(3, (100, 250)))
    assert (gmmfast.fit_many(logs, [1, 2, 3], random_state=0).n_components_ == 3).mean() < 0.1


@pytest.mark.parametrize("sd", [0.7, 1.0, 2.0])
def test_a_loop_over_bic_finds_one_rounded_gaussian(sd):
    X = np.random.default_rng(2).normal(0, sd, (1500, 1)).round()
    assert np.argmin([GaussianMixture(k, random_state=0).fit(X).bic(X) for k in range(1, 9)]) == 0


def test_a_collapsed_fits_criteria_count_the_probability_of_the_values():
    X = np.repeat([0.0, 1], [300, 100])[:, None]
    model = GaussianMixture(2, random_state=0).fit(X)
    want = -2 * (300 * np.log(0.75) + 100 * np.log(0.25)) + 5 * np.log(400)
    many = gmmfast.fit_many([X], random_state=0)
    got = [model.bic(X), through_file(model).bic(X), many.criteria_[0, 0], many[0].bic(X)]
    assert_allclose([*got, model.summary().criteria["bic"]], want, atol=0.1)
    assert model.collapsed_.all() and many.collapsed_.all()


@pytest.mark.parametrize("option", [{"prior": "default"}, {"fixed": {"means": {0: 0}}}])
def test_a_spike_is_collapsed_under_any_option(option):
    X = np.r_[np.zeros(200), np.random.default_rng(0).normal(10, 1, 300)][:, None]
    model = GaussianMixture(2, random_state=0, **option).fit(X)
    assert_array_equal(model.collapsed_, model.means_[:, 0] < 1)


def test_survey_profiles_are_no_single_answers():
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(500, 1)) + 1.5 * (rng.random((500, 1)) < 0.4)
    X = np.clip(np.round(3 + trait + rng.normal(0, 0.8, (500, 4))), 1, 5)
    assert not gmmfast.select(X, range(1, 7), ["VVI", "VVV"], random_state=0).best_.collapsed_.any()


@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_row_gets_no_component(seed):
    X = naive.blobs(seed, (600, 400), d=1, gap=5.0)[0]
    weights = np.random.default_rng(seed).lognormal(0, 1.3, 1000)
    shares = weights / weights.sum()
    best = gmmfast.select(X, range(1, 5), random_state=0, sample_weight=shares).best_
    many = gmmfast.fit_many([X], range(1, 5), sample_weight=[shares], random_state=0)
    assert best.n_components == many.n_components_[0] == 2


def test_the_likelihood_ratio_test_holds_its_size_on_coarse_values():
    sets = np.random.default_rng(0).normal(size=(100, 200, 1)).round()
    tests = [
        gmmfast.likelihood_ratio_test(X, 1, n_resamples=19, random_state=seed)
        for seed, X in enumerate(sets)
    ]
    assert sum(test.pvalue <= 0.05 for test in tests) <= 9


def tied_clusters(seed, ties):
    rng, (X, labels) = np.random.default_rng(seed), naive.blobs(seed, (400,) * 3, d=4, gap=8.0)
    if ties == "clipped":
        return X.clip(0), labels
    X[:, 3] *= rng.random(len(X)) < 0.3
    return X, labels


@pytest.mark.parametrize("ties", ["clipped", "mostly zeros"])
@pytest.mark.parametrize(
    "how", ["fit", "n_init", "student", "fit_many", "select", "weights", "gaps", "noise", "prior"]
)
def test_ties_do_not_beat_plain_clusters(how, ties):
    for seed in range(3):
        X, labels = tied_clusters(seed, ties)
        rng, model = np.random.default_rng(seed), GaussianMixture(3, random_state=seed)
        model = {
            "n_init": lambda X=X, model=model: model.set_params(n_init=5).fit(X),
            "student": lambda X=X: gmmfast.StudentMixture(3, random_state=0).fit(X),
            "fit_many": lambda X=X: gmmfast.fit_many([X], 3, random_state=0)[0],
            "select": lambda X=X: gmmfast.select(X, 3, ["VVI", "VVV"], random_state=0).best_,
        }.get(how, lambda X=X, model=model, rng=rng: with_option(model, how, X, rng))()
        found = model.predict(X)
        assert naive.mislabelled(labels[found >= 0], found[found >= 0]) < 0.02


def with_option(model, how, X, rng):
    model.set_params(**{"noise": {"noise": "uniform"}, "prior": {"prior": "default"}}.get(how, {}))
    X = np.where(rng.random(X.shape) < 0.03 * (how == "gaps"), np.nan, X)
    return model.fit(X, sample_weight=rng.integers(1, 4, len(X)) if how == "weights" else None)


def test_a_table_of_counts_gets_the_fit_of_its_rows():
    X, labels = naive.blobs(sizes=(3000, 2000), gap=5.0)
    X = X.round().clip(0)
    cells, counts = np.unique(X, axis=0, return_counts=True)
    model = GaussianMixture(2, random_state=0).fit(cells, sample_weight=counts)
    for rows in (
        GaussianMixture(2, random_state=0).fit(X),
        GaussianMixture(2).fit(X, init_labels=labels),
    ):
        assert_allclose(model.score(X), rows.score(X), atol=1e-3)


@pytest.mark.parametrize("kind", naive.LAYOUTS)
@pytest.mark.parametrize("n", [3000, 30_000])
def test_one_gaussian_is_the_rows_covariance(kind, n):
    rng = np.random.default_rng(0)
    flag = rng.random(n) < 0.3
    nearly = flag ^ (rng.random(n) < 0.003)
    X = np.c_[rng.poisson(0.1, n), np.arange(n) == 7, flag, nearly, np.eye(40)[np.arange(n) % 40]]
    got = naive.parameters(GaussianMixture(covariance_type=kind).fit(X))[2][0]
    want = naive.m_step(X, np.ones((n, 1)), kind)[2][0]
    assert_allclose(got, want, rtol=2e-4, atol=1e-12)


def test_the_regressor_is_least_squares_on_one_hot_columns():
    rng = np.random.default_rng(0)
    X = np.eye(60)[rng.integers(60, size=5000)]
    y = X @ rng.normal(0, 5, 60) + rng.normal(size=5000)
    got = gmmfast.MixtureRegressor(1).fit(X, y).predict(X)
    assert_allclose(got, LinearRegression().fit(X, y).predict(X), atol=0.02)


def test_a_flag_that_a_component_has_never_seen_costs_no_more_than_under_one_gaussian():
    X, labels = naive.blobs(sizes=(1000, 1000))
    X = np.c_[X, (labels == 0) & (np.arange(2000) < 12)]
    model, new = GaussianMixture(2, random_state=0).fit(X), [[20, 0, 1]]
    assert model.score(new) > GaussianMixture().fit(X).score(new)
    assert model.covariances_[:, 2, 2].min() <= X[:, 2].var() * (1 + 1e-9)


def test_the_order_of_tied_rows_does_not_matter():
    X = tied_clusters(0, "clipped")[0].round()
    first, second = (GaussianMixture(3, random_state=0).fit(rows) for rows in (X, X[::-1]))
    assert_allclose(first.score_samples(X), second.score_samples(X), atol=1e-3)


@pytest.mark.parametrize("kind", ["diag", "spherical", "tied", "full"])
def test_a_column_of_totals_does_not_make_every_row_noise(kind):
    X = naive.blobs(sizes=(500, 500), d=3, gap=12.0)[0]
    model = GaussianMixture(2, covariance_type=kind, noise="uniform", random_state=0)
    assert model.fit(np.c_[X, X.sum(1)]).noise_weight_ < 0.05


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_a_selection_names_twins_once_and_says_what_has_collapsed(family):
    X = np.r_[np.zeros(150), naive.blobs(sizes=(300,), d=1)[0][:, 0] + 12][:, None]
    result = gmmfast.select(X, [1, 2], ["VII", "VVI", "VVV"], family=family, random_state=0)
    assert f"Collapsed components: {result.best_.means_.argmin()}." in repr(result)
    assert repr(result).count("VII") == 3 and "VVV" not in repr(result)
