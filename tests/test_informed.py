"""Noise, priors, fixed values and labels: against the formulas, mclust, and known answers."""

import iris_reference as iris
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

import gmmfast
from gmmfast import GaussianMixture, Prior
from gmmfast._em import estep
from gmmfast._em.covariance import MODELS

IRIS = load_iris().data
EXACT = {"tol": 0, "reg_covar": 0, "max_iter": 1500}


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", iris.PRIOR)
def test_mclusts_prior(kind):
    prior = Prior(scale=IRIS.var(0, ddof=1).mean() / 3**0.5) if kind == "VVI" else "default"
    model = GaussianMixture(3, covariance_type=kind, prior=prior, **EXACT)
    assert_allclose(
        150 * model.fit(IRIS, init_labels=iris.START).score(IRIS), iris.PRIOR[kind], rtol=1e-9
    )


@pytest.mark.stops_early
@pytest.mark.parametrize("settings", [EXACT, {}])
@pytest.mark.parametrize(
    ("option", "start", "kind", "want"),
    [({"noise": "uniform"}, iris.NOISE_START, *each) for each in iris.NOISE.items()]
    + [({"fixed": {"weights": 1 / 3}}, iris.START, *each) for each in iris.EQUAL_WEIGHTS.items()],
)
def test_mclusts_noise_and_equal_weights(option, start, kind, want, settings):
    model = GaussianMixture(3, covariance_type=kind, **option, **settings).fit(
        IRIS, init_labels=start
    )
    if model.shrinkage_.any():  # in two fits with noise, a component has 12 rows, and 19.7
        assert not settings and model.noise and kind in ("VEV", "VVV")
        return
    assert_allclose(
        model.bic(IRIS), -2 * want[0] + want[1] * np.log(150), atol=1e-6 if settings else 1e-3
    )
    if model.noise:
        assert_allclose(
            [model.noise_density_, model.weights_.sum() + model.noise_weight_],
            [iris.NOISE_DENSITY, 1],
        )


@pytest.mark.parametrize("kind", iris.PARTLY_LABELLED)
def test_mclusts_partly_labelled(kind):
    model, known = GaussianMixture(3, covariance_type=kind, random_state=0), np.array(iris.KNOWN)
    assert_array_equal(model.fit_predict(IRIS, labels=known)[known >= 0], known[known >= 0])
    assert 150 * model.lower_bound_ > iris.PARTLY_LABELLED[kind] - 1e-6


@pytest.mark.stops_early
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize(("dtype", "compiles"), [("f8", True), ("f8", False), ("f4", False)])
@pytest.mark.parametrize("noise", [None, 1e-3])
def test_a_step_with_noise_and_labels(layout, dtype, compiles, noise, monkeypatch, canaries):
    monkeypatch.setattr(estep, "_SINGLE_FROM_ROWS", 0)
    if not compiles:
        monkeypatch.setattr(estep.EStep, "compiled", lambda *_: None)
    rng, (n, d, size) = np.random.default_rng(0), (1003, 3, 5)
    weights, means, covariances = naive.random_mixture(rng, size, d, layout, 2)
    X, counts = (2 * rng.normal(size=(n, d))).astype(dtype), rng.integers(3, size=n)
    labels = np.where(rng.random(n) < 0.1, rng.integers(size, size=n), -1)
    start = naive.start_from(weights, means, covariances, layout)
    model = GaussianMixture(max_iter=1, tol=0, reg_covar=0, noise=noise, **start)
    model.fit(X, sample_weight=counts, labels=labels)

    def joints(noise_weight, *mixture):
        uniform = np.log(noise_weight * noise) if noise else -np.inf
        return np.c_[naive.log_joint(X, *mixture), np.full(n, uniform)]

    full = naive.full_covariances(covariances, layout, size, d)
    tol = 1e-10 if dtype == "f8" else 1e-3
    before = joints(0.1, weights * (0.9 if noise else 1), means, full)
    before[(labels[:, None] >= 0) & (labels[:, None] != np.arange(size + 1))] = -np.inf
    resp = softmax(before, 1) * counts[:, None]
    want = naive.m_step(X, resp[:, :-1], layout)
    naive.assert_same_mixture(
        naive.parameters(model), (resp.sum(0)[:-1] / counts.sum(), *want[1:]), tol
    )
    assert_allclose(model.lower_bound_, np.average(logsumexp(before, 1), weights=counts), rtol=tol)
    if noise:
        after = joints(model.noise_weight_, *naive.parameters(model))
        assert_allclose(model.noise_weight_, resp[:, -1].sum() / counts.sum(), rtol=tol)
        assert_allclose(model.predict_proba(X), softmax(after, 1), atol=tol)
        assert_allclose(model.score_samples(X), logsumexp(after, 1), rtol=tol)
        assert_array_equal(model.predict(X), (after.argmax(1) + 1) % (size + 1) - 1)


def cluttered(seed, share, d=2, n=900):
    rng = np.random.default_rng(seed)
    X, truth = naive.blobs(seed, (n // 2, n // 3, n // 6), d, 9.0)
    count = int(len(X) * share / (1 - share))
    return np.r_[X, rng.uniform(-40, 50, (count, d))], np.r_[truth, np.full(count, -1)]


@pytest.mark.parametrize("share", [0.01, 0.2, 0.5])
@pytest.mark.parametrize(
    ("kind", "d", "n"), [("full", 2, 900), ("tied", 4, 300), ("diag", 3, 15_000)]
)
def test_the_start_finds_the_clutter(share, kind, d, n):
    for seed in range(3):
        X, truth = cluttered(seed, share, d, n)
        model = GaussianMixture(3, covariance_type=kind, noise="uniform", random_state=seed).fit(X)
        assert adjusted_rand_score(truth, model.predict(X)) > 0.95
        assert abs(model.noise_weight_ - share) < 0.02 and (np.diff(model.lower_bounds_) >= 0).all()


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random_from_data", "random"])
def test_noise_from_a_named_start(init):
    X = cluttered(0, 0.05)[0]
    assert (
        GaussianMixture(1, noise="uniform", init_params=init, random_state=0).fit(X).noise_weight_
        < 0.1
    )


def test_noise_is_uniform_in_the_observed_columns():
    X = cluttered(0, 0.3, 3)[0]
    model, rows = GaussianMixture(3, noise="uniform", random_state=0).fit(X), X[::9].copy()
    rows[:, 1], part = np.nan, model.marginal([0, 2])
    assert_allclose(model.score_samples(rows), part.score_samples(rows[:, ::2]))
    filled, spread = model.impute(rows, return_std=True)
    for i in 0, -1:  # in a cluster, and in the clutter
        given = model.condition([0, 2], rows[i, ::2])
        draws = given.sample(200_000, random_state=0)[0]
        assert_allclose(
            [draws.mean(), draws.std()], [filled[i, 1], spread[i, 1]], atol=0.02 * spread[i, 1]
        )
    drawn, labels = model.sample(20_000)
    assert abs((labels == -1).mean() - 0.3) < 0.02 and np.ptp(drawn[labels == -1]) > 80
    assert (
        model.mahalanobis(X).shape == (len(X), 3) and gmmfast.plot.components(model, X).collections
    )
    with pytest.raises(ValueError, match="infinity"):
        model.predict([[np.inf, 0, 0]])
    assert not hasattr(model.set_params(noise=None, warm_start=True).fit(X), "noise_weight_")


def log_posterior(X, prior, kind, weights, means, covariances):
    """With scipy's densities. A covariance that is shared whole counts once."""
    total = naive.log_density(X, weights, means, covariances).sum()
    for mean, covariance in zip(means, covariances, strict=True):
        total += stats.multivariate_normal.logpdf(mean, prior.mean, covariance / prior.shrinkage)
    for covariance in covariances[: len(means) if "V" in kind else 1]:
        if kind[2] == "I":
            variances = np.diag(covariance)[: 1 if kind[1] == "I" else None]
            total += stats.invgamma.logpdf(variances, prior.dof / 2, scale=prior.scale / 2).sum()
        else:
            total += stats.invwishart.logpdf(covariance, prior.dof, prior.scale * np.eye(2))
    return total


def built(kind, x):
    """Two components in two columns, from free numbers."""
    volumes, shapes, angles = (
        {"I": [0, 0], "E": [pair[0]] * 2, "V": pair}[letter]
        for letter, pair in zip(kind, x[5:].reshape(3, 2), strict=True)
    )
    turns = [np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in angles]
    covariances = [
        R * np.exp([v + s, v - s]) @ R.T for v, s, R in zip(volumes, shapes, turns, strict=True)
    ]
    return softmax([x[0], 0]), x[1:5].reshape(2, 2), np.array(covariances)


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", MODELS)
def test_every_model_finds_the_posterior_mode(kind):
    X, labels = naive.blobs(sizes=(14, 9), gap=7.0)
    X, prior = X @ [[2, 0.8], [0, 0.6]], Prior([3, 1], 0.3, 5, 1.5)
    model = GaussianMixture(2, covariance_type=kind, prior=prior, **EXACT | {"max_iter": 150})
    found, first = naive.parameters(model.fit(X, init_labels=labels)), model.lower_bounds_[0]
    guess = np.r_[0, found[1].ravel(), 0, 0, 1, 1, 0.3, 0.3]
    best = optimize.minimize(
        lambda x: -log_posterior(X, prior, kind, *built(kind, x)), guess, tol=1e-3
    )
    assert_allclose(reached := log_posterior(X, prior, kind, *found), -best.fun, atol=1e-4)
    start = naive.parameters(model.set_params(max_iter=0).fit(X, init_labels=labels))
    gain = model.set_params(max_iter=150).fit(X, init_labels=labels).lower_bound_ - first
    assert_allclose(gain * len(X), reached - log_posterior(X, prior, kind, *start), atol=1e-8)


def test_a_prior_keeps_small_components_sound():
    X = np.random.default_rng(0).normal(size=(24, 5))
    model = GaussianMixture(6, prior="default", reg_covar=0, random_state=0).fit(X)
    assert not model.collapsed_.any() and np.linalg.eigvalsh(model.covariances_).min() > 0.005


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("n_init", [1, 4])
def test_a_prior_does_not_empty_components(kind, n_init):
    X, cultivars = load_wine(return_X_y=True)
    model = GaussianMixture(3, covariance_type=kind, prior="default", n_init=n_init, random_state=0)
    assert adjusted_rand_score(cultivars, model.fit_predict(X)) > 0.8


def test_clutter_does_not_set_the_priors_scale():
    X, truth = cluttered(0, 0.3)
    X[-1] = 1e4
    model = GaussianMixture(3, noise=1 / 90**2, prior="default", random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.predict(X)) > 0.95 and model.covariances_.max() < 1.3


def test_frames_must_keep_the_order_of_the_columns():
    frame = pd.DataFrame(IRIS, columns=[*"abcd"])
    other = frame[[*"dcba"]]
    for settings, given in [
        ({"fixed": {"means": other[:3]}}, {}),
        ({"fixed": {"means": {1: other.mean()}}}, {}),
        ({"prior": Prior(scale=other.cov())}, {}),
        ({}, {"error_covariances": other}),
    ]:
        with pytest.raises(ValueError, match="in another order"):
            GaussianMixture(3, **settings).fit(frame, **given)


def test_one_column_takes_a_number_for_each_component():
    model = GaussianMixture(3, fixed={"means": [1, 4, 6], "covariances": [1, 2, 3]}).fit(
        IRIS[:, 2:3]
    )
    assert_array_equal([model.means_.ravel(), model.covariances_.ravel()], [[1, 4, 6], [1, 2, 3]])


@pytest.mark.stops_early
@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_a_step_with_fixed_values(layout):
    rng = np.random.default_rng(0)
    weights, means, covariances = naive.random_mixture(rng, 4, 3, layout)
    fixed = {"weights": {2: weights[2]}, "means": {0: means[0], 3: means[3]}}
    fixed |= {} if layout == "tied" else {"covariances": {0: covariances[0], 1: covariances[1]}}
    X, full = 2 * rng.normal(size=(300, 3)), naive.full_covariances(covariances, layout, 4, 3)
    start = naive.start_from(weights, means, covariances, layout)
    model = GaussianMixture(max_iter=1, tol=0, reg_covar=0, fixed=fixed, **start).fit(X)
    resp = naive.responsibilities(X, weights, means, full)
    shares, centres, _ = naive.m_step(X, resp)
    shares *= (1 - weights[2]) / (1 - shares[2])
    shares[2], centres[[0, 3]] = weights[2], means[[0, 3]]
    # Rows reflected in a centre have their mean there, and their scatter about it.
    mirrored = np.concatenate([X, *(2 * centre - X for centre in centres)])
    spreads = naive.m_step(mirrored, np.r_[resp, *(resp * row for row in np.eye(4))], layout)[2]
    spreads[:2] = spreads[:2] if layout == "tied" else full[:2]
    naive.assert_same_mixture(naive.parameters(model), (shares, centres, spreads), 1e-10)
    each = {"full": 6, "tied": 0, "diag": 3, "spherical": 1}[layout]
    assert model._n_parameters() == 2 + 6 + 2 * each + 6 * (layout == "tied")


@pytest.mark.parametrize("null", [0, 2])
@pytest.mark.parametrize("init", ["auto", "kmeans"])
def test_a_null_component_keeps_its_number(null, init):
    rng = np.random.default_rng(null)
    z = np.r_[rng.normal(size=4500), rng.normal(4, 1, 300), rng.normal(-4, 0.7, 200)][:, None]
    fixed = {"means": {null: 0}, "covariances": {null: 1}}
    for seed in range(3):
        model = GaussianMixture(3, fixed=fixed, init_params=init, n_init=2, random_state=seed).fit(
            z
        )
        assert (model.means_[null], model.covariances_[null]) == (0, 1)
        assert_allclose(
            [model.weights_[null], *np.sort(model.means_[:, 0])], [0.9, -4, 0, 4], atol=0.15
        )


@pytest.mark.parametrize("kind", ["full", "spherical", "VEI"])
def test_zero_means_find_a_mixture_of_scales(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4)) * rng.choice([1, 3, 9], (6000, 1))
    model = GaussianMixture(3, covariance_type=kind, fixed={"means": 0}, random_state=0).fit(X)
    assert not model.means_.any()
    assert_allclose(np.sort(naive.parameters(model)[2][:, 0, 0]), [1, 9, 81], rtol=0.12)


def test_equal_weights_share_what_noise_leaves():
    X = cluttered(0, 0.2)[0]
    model = GaussianMixture(3, noise="uniform", fixed={"weights": "equal"}, random_state=0).fit(X)
    assert_allclose(model.weights_, (1 - model.noise_weight_) / 3)
    assert abs(model.noise_weight_ - 0.2) < 0.02 and model._n_parameters() == 6 + 9 + 2


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("named", [[0, 1, 2, 3], [2, 0]])
def test_one_label_names_a_cluster(n, named):
    X, truth = naive.blobs(sizes=(n, n // 2, n // 3, n // 4), gap=8.0)
    labels = np.full(len(X), -1)
    labels[[np.argmax(truth == k) for k in named]] = named
    found = GaussianMixture(4, random_state=0).fit(X, labels=labels).predict(X)
    assert (
        naive.mislabelled(truth, found) < 0.01
        and (found == truth)[np.isin(truth, named)].mean() > 0.99
    )


@pytest.mark.parametrize(
    ("message", "settings", "given"),
    [
        ("'noise' parameter", {"noise": 0}, {}),
        ("not True", {"noise": True}, {}),
        ("-1 is unknown. Row 1 has <NA>", {}, {"labels": [0, pd.NA] * 75}),
        ("dof must be a number above 3", {"prior": Prior(dof=2)}, {}),
        ("prior scale.*positive-definite", {"prior": Prior(scale=-1)}, {}),
        ("prior mean.*shape", {"prior": Prior(mean=[1, 2])}, {}),
        ("not 'mean'", {"fixed": {"mean": 0}}, {}),
        ("names component 3", {"fixed": {"means": {3: 0}}}, {}),
        ("2 entries, for 3", {"fixed": {"means": np.zeros((2, 4))}}, {}),
        ("contains NaN", {"fixed": {"means": np.nan}}, {}),
        ("sum to one", {"fixed": {"weights": 0.5}}, {}),
        ("leaving some for noise", {"fixed": {"weights": 1 / 3}, "noise": "uniform"}, {}),
        ("for every component", {"fixed": {"covariances": {0: 1}}, "covariance_type": "EEV"}, {}),
        ("do not obey", {"fixed": {"covariances": [1, 2, 3]}, "covariance_type": "EII"}, {}),
        ("from -1 to 2", {}, {"labels": np.full(150, 3)}),
        ("from -1 to 2", {}, {"labels": ["a"] * 150}),
        ("labels has 3 entries", {}, {"labels": [0, 1, 2]}),
        ("from 0 to 2", {}, {"init_labels": iris.NOISE_START}),
    ],
)
def test_bad_options_leave_the_model(message, settings, given):
    model = GaussianMixture(3, random_state=0).fit(IRIS)
    means = model.means_
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(IRIS, **given)
    assert model.means_ is means


def test_select_counts_and_refuses_by_the_options():
    X, truth = cluttered(0, 0.1)
    labels = np.where(
        np.arange(len(X)) % 50 == 0, truth.clip(max=1) * (truth < 2) - (truth > 1), -1
    )
    result = gmmfast.select(
        X, range(1, 6), ["EII", "VVV"], noise="uniform", labels=labels, random_state=0
    )
    assert (result.best_.covariance_type, result.best_.n_components) == ("EII", 3)
    assert result.table_[0]["n_parameters"] == 2 + 6 + 1 + 2
    assert {row["reason"] for row in result.table_ if row["n_components"] == 1} == {
        "refused: labels name component 1."
    }
