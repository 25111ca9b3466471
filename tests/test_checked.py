"""A spread of fits, each compiled and as checked Python; `make test` reports their coverage."""

from unittest import mock

import checked
import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture
from gmmfast._em import loop
from gmmfast._em.covariance import MODELS
from gmmfast._kernels import threads
from gmmfast._kernels.compiler.workspace import array
from gmmfast._kernels.solver import lloyd, repair
from gmmfast._model.layout import FULL
from gmmfast._search import subsample

pytestmark = pytest.mark.stops_early
RNG = np.random.default_rng(0)
X, LABELS = naive.blobs(sizes=(50, 40, 30), d=3, gap=3.5)
GAPPY = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
WEIGHTS = RNG.integers(4, size=len(X))


def same_in_both(compute, rtol=1e-6):
    compiled = compute()
    with checked.mode():
        plain = compute()
    for got, want in zip(compiled, plain, strict=True):
        assert_allclose(got, want, rtol=rtol, atol=1e-9)


def same_fit(rows=X, size=3, cls=GaussianMixture, given=None, **settings):
    def compute():
        model = cls(n_components=size, **{"random_state": 0, "max_iter": 25} | settings)
        model.fit(rows, **given or {})
        return model.weights_, model.means_, model._read().covariances, model.lower_bound_

    same_in_both(compute)


@pytest.mark.parametrize("kind", MODELS)
def test_every_covariance_model(kind):
    same_fit(covariance_type=kind)


CASES = {
    "gaps and weights": {"rows": GAPPY, "given": {"sample_weight": WEIGHTS}},
    "one column": {"rows": X[:, :1], "size": 2},
    "rounded": {"rows": np.c_[X[:, 1:], (X[:, 0] / 3).round(), np.ones(len(X))]},
    "repeated rows": {"rows": np.repeat(X[:30], 3, axis=0), "covariance_type": "tied"},
    "few rows": {"rows": RNG.normal(size=(14, 6))},
    "many columns": {
        "rows": naive.blobs(sizes=(12, 12, 9), d=17)[0],
        "given": {"sample_weight": RNG.uniform(1, 1.5, 33)},
    },
    "many variances": {"rows": naive.blobs(sizes=(5, 5, 5), d=17)[0], "covariance_type": "diag"},
    "a clump": {"rows": np.r_[RNG.normal(size=(150, 2)), RNG.normal(1, 0.02, (30, 2))], "size": 2},
    "log counts": {"rows": np.log1p(RNG.poisson(0.5, (90, 1))), "size": 2, "prior": "default"},
    "a spike": {"rows": np.r_[X[:40], np.full((9, 3), 20)], "size": 2},
    "clean clusters": {"rows": naive.blobs(sizes=(40, 40), gap=30.0)[0], "size": 2},
    "many clusters": {
        "rows": naive.blobs(sizes=(6,) * 34, d=2, gap=9.0)[0],
        "size": 34,
        "covariance_type": "spherical",
    },
    "scikit-learn's": gmmfast.SKLEARN_DEFAULTS,
    "more centres than values": {
        "rows": np.repeat(X[:3], 4, axis=0),
        "size": 5,
        "init_params": "kmeans",
    },
    "no regulariser": {"reg_covar": 0, "init_params": "kmeans"},
    "a large regulariser": {"reg_covar": 0.5, "covariance_type": "VVE", "n_init": 2},
    "a far start": {"means_init": X[:3] + 1e4, "precisions_init": [np.eye(3) / 1e8] * 3},
    "a saddle": {
        "size": 2,
        "means_init": np.zeros((2, 3)),
        "weights_init": [0.5] * 2,
        "precisions_init": [np.eye(3)] * 2,
    },
    "noise and a prior": {"noise": "uniform", "prior": "default"},
    "a diagonal prior": {
        "prior": "default",
        "covariance_type": "EEI",
        "fixed": {"weights": "equal"},
    },
    "fixed values": {"fixed": {"weights": {0: 0.3}, "means": {1: 0}, "covariances": {2: 1}}},
    "labels": {"given": {"labels": np.where(WEIGHTS == 0, LABELS, -1)}},
    "errors": {"given": {"error_covariances": np.full(X.shape, 0.1)}, "covariance_type": "diag"},
    "student": {"cls": gmmfast.StudentMixture},
    "student, each": {"cls": gmmfast.StudentMixture, "dof": "each", "tol": 1e-6, "rows": X**3},
    "bayesian, tied": {
        "cls": BayesianGaussianMixture,
        "covariance_type": "tied",
        "reg_covar": 1e-3,
        "weight_concentration_prior_type": "dirichlet_distribution",
    },
    "bayesian": {"cls": BayesianGaussianMixture, "size": 5},
}


@pytest.mark.parametrize("name", CASES)
def test_a_fit(name):
    same_fit(**CASES[name])


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_search_on_a_sample(kind, monkeypatch):
    monkeypatch.setattr(subsample, "ALL_ROWS_UP_TO", 100)
    monkeypatch.setattr(subsample, "_sample_size", lambda *_: 150)
    same_fit(RNG.normal(size=(600, 2)), covariance_type=kind)


def test_a_fit_in_place(monkeypatch):
    monkeypatch.setattr(loop, "APART", 0)
    same_fit(naive.blobs(sizes=(12, 12, 9), d=17, gap=2.0)[0])


def test_rows_in_a_file(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    same_fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))


@pytest.mark.parametrize(("kind", "criterion"), [("tied", "icl"), ("spherical", "aic")])
def test_many_sets(kind, criterion):
    sets = [
        X[:60],
        GAPPY[:40],
        X[:1],
        np.ones((9, 3)),
        X[:9] * 1e150,
        X[:9] * [1, 1, np.nan],
        X[:4],
    ]

    def compute():
        found = gmmfast.fit_many(
            sets, [1, 2], covariance_type=kind, criterion=criterion, random_state=0
        )
        return found.means_, found.criteria_, *found.predict(sets)

    same_in_both(compute)


def test_a_grid_and_a_bootstrap():
    def compute():
        best = gmmfast.select(X, [2, 3], ["EII", "VVI", "EEE"], random_state=0, max_iter=25).best_
        return best.means_, best.bootstrap(X, 3).draws["means"]

    with pytest.warns(UserWarning, match="edge"):
        same_in_both(compute)


def test_factors_in_blocks():
    rows = RNG.normal(size=(1, 130, 200))
    with checked.mode(), mock.patch.object(threads, "workers_for", return_value=2):
        factors = FULL.factorise(rows @ rows.mT).factors
    assert_allclose(np.linalg.inv(factors @ factors.mT), rows @ rows.mT, atol=1e-9)


def test_an_array_that_is_one_element_short_raises_at_its_line(monkeypatch):
    monkeypatch.setitem(repair.Repair.declared, "parents", array(lambda sizes: sizes.K - 2))
    with checked.mode(), pytest.raises(IndexError, match="element 5 of an array of 5") as caught:
        GaussianMixture(3, random_state=0).fit(X)
    assert any("job.parents[stats.size] = k" in str(frame.statement) for frame in caught.traceback)


def test_kmeans_by_margins(monkeypatch):
    monkeypatch.setattr(lloyd, "_MARGINS_FROM_ROWS", 0)
    rows = np.random.default_rng(0).normal(size=(900, 3))
    same_fit(rows, 7, init_params="kmeans", tol=1.0)
