"""With SKLEARN_DEFAULTS, both classes give scikit-learn's numbers."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, mixture
from sklearn.cluster import KMeans

import gmmfast
from gmmfast import SKLEARN_DEFAULTS
from gmmfast._data.sources import Rows
from gmmfast._kernels import threads
from gmmfast._kernels.compiler import Kernel, new
from gmmfast._kernels.solver import lloyd
from gmmfast._kernels.solver.sizes import Sizes
from gmmfast._search import kmeans

INITS = ["kmeans", "k-means++", "random", "random_from_data"]
X = naive.blobs(d=3, gap=3.0)[0]


def assert_same_fit(name, X, **settings):
    settings = SKLEARN_DEFAULTS | settings
    ours, theirs = (getattr(module, name)(**settings).fit(X) for module in (gmmfast, mixture))
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    on_rows = settings["init_params"] in ("k-means++", "random_from_data")
    for attribute, value in vars(theirs).items():
        if attribute.startswith("lower_bound"):
            # A start on single rows has weights that sum to one here, and to K / n there.
            skip = attribute == "lower_bounds_" and name == "GaussianMixture" and on_rows
            assert_allclose(np.ravel(getattr(ours, attribute))[skip:], np.ravel(value)[skip:], 1e-8)
        elif attribute.endswith("_"):
            assert np.shape(getattr(ours, attribute)) == np.shape(value), attribute
            assert_allclose(getattr(ours, attribute), value, 1e-8, 1e-8, err_msg=attribute)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-8)
    return ours, theirs


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_gaussian_mixture(layout, init):
    if layout == "tied" and init in ("k-means++", "random_from_data"):
        pytest.skip("scikit-learn's start is inflated here: see test_defaults")
    # Restarts of k-means tie exactly, and scikit-learn lets rounding choose among them.
    n_init = 1 if init == "kmeans" else 2
    for seed in range(3):
        settings = {"covariance_type": layout, "init_params": init, "random_state": seed}
        ours, theirs = assert_same_fit(
            "GaussianMixture", X, n_components=3, n_init=n_init, **settings
        )
        assert_allclose([ours.aic(X), ours.bic(X)], [theirs.aic(X), theirs.bic(X)])


@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_bayesian_mixture(layout, init, prior):
    if layout == "tied" and init in ("k-means++", "random_from_data"):
        pytest.skip("scikit-learn's start is inflated here: see test_defaults")
    assert_same_fit(
        "BayesianGaussianMixture",
        X,
        n_components=5,
        covariance_type=layout,
        init_params=init,
        weight_concentration_prior_type=prior,
        random_state=1,
    )


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_bayesian_mixture_with_given_priors(layout):
    scatter = {"diag": [1.0, 2, 3], "spherical": 2.0}.get(layout, np.eye(3) + 0.2)
    assert_same_fit(
        "BayesianGaussianMixture",
        X,
        n_components=4,
        covariance_type=layout,
        random_state=0,
        weight_concentration_prior=0.01,
        mean_precision_prior=0.3,
        mean_prior=[1.0, 0, -1],
        degrees_of_freedom_prior=6.5,
        covariance_prior=scatter,
        reg_covar=0.1,
    )


@pytest.mark.parametrize("given", ["weights_init", "means_init", "precisions_init"])
@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_one_init_array(layout, given):
    start = naive.start_from(*naive.random_mixture(np.random.default_rng(0), 3, 3, layout), layout)
    settings = {name: start[name] for name in ("n_components", "covariance_type", given)}
    assert_same_fit("GaussianMixture", X, random_state=0, **settings)


@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture"])
@pytest.mark.stops_early
def test_warm_start(name):
    ours, theirs = assert_same_fit(
        name, X, n_components=3, max_iter=2, warm_start=True, random_state=0
    )
    for _ in range(12):
        assert_allclose(ours.fit(X).lower_bound_, theirs.fit(X).lower_bound_, rtol=1e-9)
        assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)


def test_real_data():
    assert_same_fit("GaussianMixture", datasets.load_iris().data, n_components=3, random_state=0)
    assert_same_fit("GaussianMixture", datasets.load_wine().data, n_components=3, random_state=1)


@pytest.mark.parametrize(("n", "d", "n_centres"), [(50, 1, 7), (3000, 2, 40), (20_000, 9, 5)])
def test_kmeans(n, d, n_centres):
    rows = np.random.default_rng(0).normal(size=(n, d))
    for seed in range(3):
        want = KMeans(n_centres, n_init=1, random_state=seed).fit(rows).cluster_centers_
        assert_allclose(
            kmeans.kmeans(Rows(rows), n_centres, np.random.RandomState(seed)), want, atol=1e-10
        )


@pytest.mark.parametrize(("d", "size", "is_weighted"), [(2, 12, False), (9, 7, True)])
def test_kmeans_by_margins(d, size, is_weighted):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(25_000, d)) + 100, rng.uniform(1, 3, 25_000)
    weights = weights if is_weighted else None
    want = KMeans(size, n_init=1, random_state=0).fit(rows, sample_weight=weights)
    assert want.n_iter_ > 2 * lloyd._MARGINS_FROM_STEP
    got = kmeans.kmeans(Rows(rows, weights), size, np.random.RandomState(0))
    assert_allclose(got, want.cluster_centers_, atol=1e-9)


@Kernel
def from_given_centres(job: lloyd.KMeans) -> None:
    lloyd.lloyd(job, lloyd.MOST_STEPS, lloyd.TOLERANCE)


def test_lloyd_refills_an_empty_cluster():
    centres = np.array([[0.0, 0, 0], [3, 0, 0], [99, 99, 99]])
    job = new(lloyd.KMeans, Sizes(d=3, K=3, n=len(X)))
    job.rows.point_at(X, None, len(X))
    job.centres[:] = centres
    threads.launch(from_given_centres, 0, job)
    assert_allclose(
        job.centres, KMeans(3, init=centres, n_init=1).fit(X).cluster_centers_, atol=1e-10
    )


@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture"])
def test_verbose_prints_the_same(name, capsys):
    settings = SKLEARN_DEFAULTS | {"n_init": 2, "verbose": 1, "verbose_interval": 2}
    printed = []
    for module in gmmfast, mixture:
        getattr(module, name)(n_components=3, random_state=0, **settings).fit(X)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""
