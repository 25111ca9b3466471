"""One EM step and the predictions against the naive formulas, on every edge of the kernels."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gmmfast import GaussianMixture, fit_many, select
from gmmfast._em import estep, sweep
from gmmfast._kernels import threads

# (n, d, K): around packets of 8 to 64 rows, tiles of 64 to 512, blocks of 3 and 4 features, pairs
# of components, and several slabs.
SHAPES = [
    *((n, 2, 2) for n in (7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 255, 256, 257, 511, 512, 513)),
    *((300, d, 3) for d in (*range(1, 14), 15, 16, 17, 23, 25, 33, 49)),
    *((400, 3, k) for k in (1, 2, 5, 17, 70)),
    *((700, d, 13) for d in (1, 4, 11, 18)),  # components that share products of features
    (9001, 5, 4),
    (600, 4, 135),  # several groups of them
    *((500, d, 9) for d in (14, 16, 30, 55)),  # with features as lanes
    (1100, 70, 2),
    (900, 34, 3),  # the heaviest scatter comes by difference
]


@pytest.fixture(autouse=True)
def _float32_on_any_size(monkeypatch):
    monkeypatch.setattr(estep, "_SINGLE_FROM_ROWS", 0)
    monkeypatch.setattr(estep, "_COMPILED_UP_TO", 0)


def one_step(n, d, n_components, layout, dtype, spread, weighted):
    rng = np.random.default_rng([n, d, n_components])
    weights, means, covariances = naive.random_mixture(rng, n_components, d, layout, spread)
    X = (means[np.arange(n) % n_components] + rng.normal(size=(n, d))).astype(dtype)
    row_weights = rng.uniform(0.2, 3, n) * (np.arange(n) % 11 != 4) if weighted else None
    settings = naive.start_from(weights, means, covariances, layout)
    model = GaussianMixture(max_iter=1, tol=0, reg_covar=0.1, **settings)
    model.fit(X, sample_weight=row_weights)

    before = weights, means, naive.full_covariances(covariances, layout, n_components, d)
    resp = naive.responsibilities(X, *before) * (row_weights[:, None] if weighted else 1)
    tol = 1e-11 if dtype == np.float64 else 3e-4
    naive.assert_same_mixture(naive.parameters(model), naive.m_step(X, resp, layout, 0.1), tol)
    likelihood = np.average(naive.log_density(X, *before), weights=row_weights)
    assert_allclose(model.lower_bound_, likelihood, rtol=tol / 10)
    return model, X, tol


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize(("spread", "weighted"), [(1, False), (1, True), (9, False), (9, True)])
@pytest.mark.stops_early
def test_step_and_predictions(layout, dtype, spread, weighted):
    """A wide spread makes most responsibilities negligible, which takes the gathering path."""
    for shape in SHAPES:
        model, X, tol = one_step(*shape, layout, dtype, spread, weighted)
        mixture = naive.parameters(model)
        resp = naive.responsibilities(X, *mixture)
        assert_allclose(model.score_samples(X), naive.log_density(X, *mixture), rtol=tol, atol=tol)
        assert_allclose(model.predict_proba(X), resp, atol=10 * tol)
        assert_allclose(resp[np.arange(len(X)), model.predict(X)], resp.max(1), atol=10 * tol)
        assert model.means_.dtype == model.predict_proba(X).dtype == dtype


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_a_starved_component_is_exact(layout):
    """Its responsibilities are all far below rounding of the others', yet they set its mean."""
    X = np.random.default_rng(0).normal(size=(2000, 3))
    weights, means = np.array([0.5, 0.5]), np.array([[0.0, 0, 0], [12, 0, 0]])
    unit = {"full": np.array([np.eye(3)] * 2), "tied": np.eye(3), "diag": np.ones((2, 3))}
    settings = naive.start_from(weights, means, unit.get(layout, np.ones(2)), layout)
    model = GaussianMixture(max_iter=1, tol=0, reg_covar=1e-6, **settings).fit(X)
    resp = naive.responsibilities(X, weights, means, [np.eye(3)] * 2)
    assert resp[:, 1].max() < 1e-12
    naive.assert_same_mixture(naive.parameters(model), naive.m_step(X, resp, layout, 1e-6), 1e-9)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-9), (np.float32, 1e-3)])
@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.stops_early
def test_a_mean_that_moves_far_loses_no_digits(layout, dtype, tol, has_gaps):
    X = np.random.default_rng(0).normal(size=(3000, 2)).astype(dtype)
    unit = {"full": np.eye(2)[None], "tied": np.eye(2), "diag": np.ones((1, 2))}
    far = naive.start_from(np.ones(1), np.full((1, 2), 1e6), unit.get(layout, np.ones(1)), layout)
    # A row of gaps takes the row-wise stages; with almost no weight, it changes nothing.
    rows, weights = np.r_[X, X[:1] * np.nan], np.append(np.ones(3000), 1e-30 * has_gaps)
    model = GaussianMixture(max_iter=1, tol=0, reg_covar=0, **far)
    model.fit(rows, sample_weight=weights) if has_gaps else model.fit(X)
    want = naive.m_step(X, np.ones((3000, 1)), layout)
    naive.assert_same_mixture(naive.parameters(model), want, tol)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_same_bits_for_any_number_of_workers(layout, monkeypatch):
    X, fits = np.random.default_rng(0).random((30_000, 5)), []
    for workers in 1, 2, 7:
        monkeypatch.setattr(threads, "available", lambda count=workers: count)
        model = GaussianMixture(6, covariance_type=layout, max_iter=5, random_state=0).fit(X)
        fits.append([model.means_, model.covariances_, model.lower_bounds_, model.score(X)])
    for other in fits[1:]:
        for a, b in zip(fits[0], other, strict=True):
            assert_array_equal(a, b)


def test_tiny_probabilities_keep_their_digits():
    model = GaussianMixture.from_parameters([0.5, 0.5], [[0], [1]], [1, 1], "spherical")
    x = np.linspace(-600, 0, 2001)[:, None]
    assert_allclose(model.predict_proba(x)[:, 1], 1 / (1 + np.exp(0.5 - x[:, 0])), rtol=1e-9)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_float32_fits_run_the_float32_kernels(layout, monkeypatch):
    monkeypatch.undo()
    reals, plan_for = [], sweep.plan_for
    monkeypatch.setattr(sweep, "plan_for", lambda s, p: reals.append(p.real) or plan_for(s, p))
    model, X, _ = one_step(40_000, 6, 5, layout, np.float32, 1, False)
    assert reals[-1] == "float32"
    reals.clear()
    model.predict(X), model.predict_proba(X), model.score(X)
    assert set(reals) == {"float32"}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_no_kernel_leaves_its_scratch_memory(layout, dtype, canaries):
    for shape, spread in zip(SHAPES, np.resize([1, 9], len(SHAPES)), strict=True):
        model, X, _ = one_step(*shape, layout, dtype, spread, spread > 1)
        X[::3, 0] = np.nan
        assert np.isfinite(model.fit(X).impute(X)).all() and model.predict(X[:1]) >= 0
    assert GaussianMixture(3, covariance_type=layout, random_state=0).fit(X[:, 1:6]).converged_


@pytest.mark.stops_early
@pytest.mark.filterwarnings("ignore:The winner")
@pytest.mark.parametrize("d", [1, 2, 5, 9])
def test_the_search_stays_in_its_memory(d, canaries):
    rng = np.random.default_rng(d)
    for n in 7, 64, 300:
        X = np.rint(rng.gamma(2, 3, (n, d)))
        gappy = np.where(rng.random(X.shape) < 0.1, np.nan, X)
        assert np.isfinite(select(X, [1, 2, 6], random_state=0).table_[0]["bic"])
        for kind in "tied", "spherical", "VVE", "VEV":
            result = fit_many([X, gappy, X[:5]], [1, 3], covariance_type=kind, random_state=0)
            assert (result.predict([X, gappy, X[:5]])[0].min() >= 0) == (
                n > d or kind == "spherical"
            )
    assert GaussianMixture(5, max_iter=30).fit(rng.gamma(2, size=(12_000, d))).n_iter_


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEI", "EVE", "VEV"])
@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("tol", [0, "auto"])
def test_the_compiled_loop_and_pythons_agree(kind, gaps, tol, monkeypatch):
    rng, (X, labels) = np.random.default_rng(0), naive.blobs(d=3, gap=2.5)
    X, weights = np.where(rng.random(X.shape) < gaps, np.nan, X), rng.integers(3, size=len(X))
    fits = []
    for compiles in True, False:
        monkeypatch.setattr(estep, "_COMPILED_UP_TO", np.inf)
        if not compiles:
            monkeypatch.setattr(estep.EStep, "compiled", lambda *_: None)
        model = GaussianMixture(3, covariance_type=kind, tol=tol, max_iter=9)
        fits.append(model.fit(X, sample_weight=weights, init_labels=labels))
    # Python's passes take tied and spherical scatters by shortcuts, which round otherwise.
    error = 1e-9 if kind in ("tied", "spherical") else 0
    assert_allclose(fits[0].lower_bounds_, fits[1].lower_bounds_, rtol=error)
    assert_allclose(fits[0].covariances_, fits[1].covariances_, rtol=error)
