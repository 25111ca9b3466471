"""Repeated values and heavy rows count for what they tell."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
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
