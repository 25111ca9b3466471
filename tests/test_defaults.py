"""The default fit is right on each kind of hard data."""

import warnings

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import special_ortho_group
from sklearn import datasets, mixture

from gmmfast import BayesianGaussianMixture, CollapseWarning, GaussianMixture

SEEDS = range(4)


def fit(X, n_components, seed=0, **settings):
    return GaussianMixture(n_components, random_state=seed, **settings).fit(X)


@pytest.mark.parametrize("layout", ["full", "tied", "diag"])
@pytest.mark.parametrize("seed", SEEDS)
def test_units_origin_and_row_order_change_only_themselves(layout, seed):
    rng, (X, _) = np.random.default_rng(seed), naive.blobs(seed, d=3, gap=6.0)
    scale = 10.0 ** rng.uniform(-9, 9, 3)
    shift = scale * rng.normal(size=3) * 1e5
    moved = fit(rng.permutation(X) * scale + shift, 3, seed, covariance_type=layout)
    weights, means, covariances = naive.parameters(moved)
    back = weights, (means - shift) / scale, covariances / scale / scale[:, None]
    want = naive.parameters(fit(X, 3, covariance_type=layout))
    naive.assert_same_mixture(back, want, 1e-3, any_order=True)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "gap", "shift", "size"),
    [
        ("f8", 1e4, 0, 1),
        ("f8", 1e8, 0, 1),
        ("f8", 20, 1.7e9, 1),
        ("f4", 20, 1e3, 1),
        ("f4", 20, 1e3, 30),
        ("f4", 5e3, 0, 30),
    ],
)
def test_far_clusters_are_their_own_moments(layout, dtype, gap, shift, size):
    X, labels = naive.blobs(sizes=(300 * size, 200 * size, 100 * size), gap=gap)
    X = (X + shift).astype(dtype)
    got = naive.parameters(fit(X, 3, covariance_type=layout))
    want = naive.m_step(X, np.eye(3)[labels], layout)
    naive.assert_same_mixture(got, want, 1e-5 if dtype == "f8" else 1e-3, any_order=True)


@pytest.mark.parametrize("d", [2, 5, 10])
@pytest.mark.parametrize("n_components", [2, 3])
def test_no_linear_map_hides_the_clusters(d, n_components):
    for seed in SEEDS:
        X, labels = naive.blobs(seed, (400,) * n_components, d, gap=9.0)
        turn = special_ortho_group(d, seed=seed).rvs
        X = X @ turn() * np.geomspace(1, 1000, d) @ turn()
        assert naive.mislabelled(labels, fit(X, n_components, seed).predict(X)) < 0.01


@pytest.mark.parametrize("layout", ["full", "tied", "diag"])
def test_wide_noise_columns_do_not_hide_the_clusters(layout):
    for seed in SEEDS:
        X, labels = naive.blobs(seed, (500, 300), d=6, gap=8.0)
        X[:, 1:] *= 10.0 ** np.arange(1, 6)
        assert naive.mislabelled(labels, fit(X, 2, seed, covariance_type=layout).predict(X)) < 0.01


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize(("n_components", "d"), [(50, 10), (25, 2)])
def test_many_clusters_of_unequal_size(layout, n_components, d):
    for seed in range(2):
        rng, centres = np.random.default_rng(seed), []
        while len(centres) < n_components:
            centre = rng.uniform(0, 20 if d > 2 else 90, d)
            centres += [centre] if all(np.linalg.norm(centre - c) > 9 for c in centres) else []
        labels = np.repeat(np.arange(n_components), np.geomspace(40, 800, n_components).astype(int))
        X = np.array(centres)[labels] + rng.normal(size=(len(labels), d))
        model = fit(X, n_components, seed, covariance_type=layout)
        assert naive.mislabelled(labels, model.predict(X)) < 0.001


@pytest.mark.parametrize(("gap", "small"), [(12, 30), (40, 12), (1e4, 8)])
def test_a_subsample_keeps_a_small_distant_cluster(gap, small):
    for seed in SEEDS:
        X, labels = naive.blobs(seed, (200_000, 100_000, small), gap=10.0)
        X[labels == 2] -= [gap, 10 + gap]
        found = fit(X, 3, seed).predict(X)
        assert_array_equal(found == found[labels == 2][0], labels == 2)


@pytest.mark.parametrize("seed", range(8))
def test_a_plateau_is_crossed(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(5000, 1)) + 3.0 * (rng.random((5000, 1)) < 0.1)
    best = np.array([0.9, 0.1]), np.array([[0.0], [3]]), np.ones((2, 1, 1))
    for _ in range(150):
        best = naive.m_step(X, naive.responsibilities(X, *best))
    model = fit(X, 2, seed)
    assert model.converged_
    assert 5000 * model.score(X) > naive.log_density(X, *best).sum() - 0.05


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize("size", [1, 100])
def test_a_saddle_is_left(layout, size):
    X, labels = naive.blobs(sizes=(300 * size, 300 * size), gap=8.0)
    twins = {"means_init": [X.mean(0)] * 2, "weights_init": [0.5, 0.5]}
    one = fit(X, 1, covariance_type=layout).precisions_
    twins["precisions_init"] = one if layout == "tied" else np.repeat(one, 2, axis=0)
    for settings in [twins, {"init_params": "random"}][:size]:  # few rows give noise real optima
        model = fit(X, 2, covariance_type=layout, **settings)
        assert naive.mislabelled(labels, model.predict(X)) < 0.01
        assert (np.diff(model.lower_bounds_) >= 0).all()


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEI", "EVE", "VEV"])
@pytest.mark.parametrize("reg_covar", ["auto", 0.05])
def test_the_recorded_likelihood_never_falls(kind, reg_covar):
    for seed in SEEDS:
        X = np.random.default_rng(seed).gamma(2, size=(400, 3)).astype("fd"[seed % 2])
        model = fit(X, 4, seed, covariance_type=kind, reg_covar=reg_covar, init_params="kmeans")
        assert model.converged_ and model.n_iter_ == len(model.lower_bounds_)
        assert (np.diff(model.lower_bounds_) >= 0).all()
        assert model.score(X) > model.lower_bound_ - 1e-3


def degenerate():
    X = naive.blobs(sizes=(2000, 1500), gap=8.0)[0]
    return {
        "constant column": np.c_[X, np.full(len(X), 20240131.0)],
        "all constant": np.full((30, 2), 7.0),
        "all zero": np.zeros((30, 2)),
        "collinear": 1e6 * np.c_[X, X.sum(1)],
        "collinear and far apart": np.c_[X, X.sum(1)] + 1e7 * (X[:, :1] > 4),
        "duplicate columns": 1e-6 * np.c_[X, X],
        "two distinct rows": np.repeat([[1.0, 2], [3, 5]], 20, axis=0),
        "fewer rows than columns": np.random.default_rng(0).normal(0, 5, (6, 40)),
        "one wild row": np.r_[X, [[1e15, -1e15]]],
        "rare value": np.c_[np.tile(X, (4, 1)), np.arange(14_000) == 5],
    }


@pytest.mark.parametrize("name", degenerate())
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_degenerate_data_gives_a_valid_model(name, dtype):
    X = degenerate()[name].astype(dtype)
    models = [
        GaussianMixture(3, covariance_type=kind)
        for kind in [*naive.LAYOUTS, "EVV", "VEE", "VVE", "EEV"]
    ]
    models += [
        BayesianGaussianMixture(n_components=3, covariance_type=kind, max_iter=100)
        for kind in naive.LAYOUTS
    ]
    for model in models:
        model.set_params(random_state=0).fit(X)
        np.linalg.cholesky(naive.parameters(model)[2])
        assert np.isfinite(model.score_samples(X)).all() and np.isfinite(model.sample(5)[0]).all()
        assert_allclose([model.weights_.sum(), *model.predict_proba(X).sum(1)], 1, rtol=1e-5)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_an_empty_component_stays_valid(layout):
    X = naive.blobs()[0]
    start = naive.start_from(*naive.random_mixture(np.random.default_rng(0), 2, 2, layout), layout)
    start["means_init"][1] = 1e4
    model = GaussianMixture(**start).fit(X)
    assert_allclose(model.score(X), fit(X, 1, covariance_type=layout).score(X))


@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_easy_data_gets_scikit_learns_labels(layout):
    for seed in range(6):
        X = naive.blobs(seed, (900, 700, 500, 400), d=3, gap=10.0)[0]
        theirs = mixture.GaussianMixture(4, covariance_type=layout, random_state=seed)
        assert_array_equal(
            fit(X, 4, seed, covariance_type=layout).predict(X), theirs.fit_predict(X)
        )


@pytest.mark.parametrize("n_init", [1, 4])
def test_neither_a_start_nor_a_restart_wins_by_collapse(n_init):
    for seed in range(10):
        assert not fit(datasets.load_iris().data, 4, seed, n_init=n_init).collapsed_.any()


def test_means_init_alone_is_honoured():
    rng, truth = np.random.default_rng(0), np.array([[12.0], [0], [3]])
    X = np.concatenate([rng.normal(0, 0.1, 2000), rng.normal(3, 1, 300), rng.normal(12, 3, 300)])
    for seed in SEEDS:
        assert_allclose(fit(X[:, None], 3, seed, means_init=truth).means_, truth, atol=0.5)


@pytest.mark.parametrize("init", ["k-means++", "random_from_data"])
def test_a_tied_start_on_rows_ignores_the_origin(init):
    X = naive.blobs()[0]
    here, there = (
        fit(Z, 3, covariance_type="tied", init_params=init, tol=1e-3) for Z in (X, X + 100)
    )
    assert_allclose(here.covariances_, there.covariances_)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical", "VEI", "EVV", "VEV"])
@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
def test_collapse_is_marked_and_the_criteria_warn(kind, reg_covar):
    X = naive.blobs(sizes=(300,))[0]
    spike = [[30.0, 30]] * 20 if kind != "EVV" else np.linspace([30, 30], [31, 29], 20)
    model = GaussianMixture(2, covariance_type=kind, reg_covar=reg_covar)
    model.fit(np.r_[X, spike], init_labels=np.arange(320) // 300)
    assert_array_equal(model.collapsed_, model.means_[:, 0] > 20)
    for criterion in model.aic, model.bic, model.icl:
        with pytest.warns(CollapseWarning):
            criterion(X)
    with warnings.catch_warnings(action="error"):
        fit(X, 1, covariance_type=kind, reg_covar=reg_covar).bic(X)


def test_the_bayesian_class_is_free_of_units_and_drops_components():
    X, labels = naive.blobs(gap=10.0)
    for scale in [1.0, 1.0], [1e-7, 1e5]:
        model = BayesianGaussianMixture(n_components=6, random_state=0).fit(X * scale)
        assert naive.mislabelled(labels, model.predict(X * scale)) == 0
        assert (np.diff(model.lower_bounds_) >= 0).all() and model.converged_


@pytest.mark.parametrize("narrow", [1e-3, 1e-8])
@pytest.mark.parametrize("sizes", [(200, 800), (300, 30_000)])
def test_a_narrow_cluster_beside_a_wide_one_is_not_blurred(narrow, sizes):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, narrow, (sizes[0], 2)), rng.normal(1000, 100, (sizes[1], 2))]
    model, want = fit(X, 2), naive.m_step(X, np.repeat(np.eye(2), sizes, axis=0))
    naive.assert_same_mixture(naive.parameters(model), want, 1e-3, any_order=True)
    assert not model.collapsed_.any()


def test_rare_clusters_are_kept_apart():
    sizes, centres = (100_000, 50_000, 200, 60), [[0, 0, 0], [10, 0, 0], [0, 12, 0], [0, 12, 10]]
    for seed in SEEDS:
        X, labels = naive.blobs(seed, sizes, d=3, gap=0)
        X += np.array(centres)[labels]
        assert naive.mislabelled(labels, fit(X, 4, seed).predict(X)) < 1e-5


def test_every_cluster_of_a_grid_is_found():
    centres = 4.4 * np.indices((8, 8)).reshape(2, -1).T
    X = np.repeat(centres, 500, axis=0) + np.random.default_rng(0).normal(size=(32_000, 2))
    for seed in SEEDS:
        means = fit(X, 64, seed).means_
        assert np.linalg.norm(centres[:, None] - means, axis=2).min(1).max() < 0.5


@pytest.mark.parametrize("seed", SEEDS)
def test_all_the_rows_decide_between_close_maxima(seed):
    X, labels = naive.blobs(seed, (180_000, 20_000), d=1, gap=2.0)
    best = GaussianMixture(2).fit(X, init_labels=labels)
    assert (best.score(X) - fit(X, 2).score(X)) * len(X) < 1


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.stops_early
def test_plain_em_gains_nothing_after_convergence(seed):
    X = naive.blobs(seed, (400, 300, 300), gap=2.0)[0]
    model = fit(X, 4, seed, init_params="kmeans")
    before = model.score(X)
    model.set_params(warm_start=True, tol=1e-9, max_iter=3000).fit(X)
    assert (model.score(X) - before) * len(X) < 0.1


@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_bayesian_class_leaves_no_cluster_in_pieces(prior, seed):
    X = naive.blobs(seed, (7000, 7000, 6000), gap=10.0)[0]
    model = BayesianGaussianMixture(
        n_components=10, weight_concentration_prior_type=prior, random_state=seed
    ).fit(X)
    assert model.converged_ and (model.weights_ > 0.005).sum() == 3
    assert (np.diff(model.lower_bounds_) >= 0).all()


@pytest.mark.parametrize(
    "settings", [{"tol": 1e-2, "max_iter": 10}, {"tol": 1e-3}, {"max_iter": 2}]
)
@pytest.mark.stops_early
def test_an_early_stop_is_not_undone_by_the_start(settings):
    rng = np.random.default_rng(0)
    X = np.r_[rng.gamma(0.6, 0.7, 3500), np.abs(rng.normal(3, 0.8, 1500))][:, None]
    theirs = mixture.GaussianMixture(2, random_state=0, **settings).fit(X)
    assert_allclose(fit(X, 2, **settings).means_, theirs.means_, atol=1e-3)


@pytest.mark.parametrize("kind", ["full", "diag", "VEV"])
@pytest.mark.parametrize("reg_covar", ["auto", 0.05])
@pytest.mark.stops_early
def test_the_record_is_what_happened(kind, reg_covar):
    """A fit that is cut short has the beginning of the whole fit's record."""
    X = np.rint(np.random.default_rng(0).gamma(2, size=(400, 3)))
    settings = {"covariance_type": kind, "reg_covar": reg_covar, "init_params": "kmeans"}
    whole = fit(X, 4, **settings).lower_bounds_
    for steps in range(1, min(len(whole), 12)):
        assert fit(X, 4, max_iter=steps, **settings).lower_bounds_ == whole[:steps]


def test_a_fall_is_recorded():
    """A given start can be more likely than any regularised fit."""
    X = naive.blobs(sizes=(500,))[0]
    start = naive.start_from(np.ones(1), np.zeros((1, 2)), np.ones(1), "spherical")
    model = GaussianMixture(reg_covar=5.0, **start).fit(X)
    assert model.lower_bounds_[1] < model.lower_bounds_[0]
    assert_allclose(model.covariances_, X.var(0).mean() + 5)
