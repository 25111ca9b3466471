"""Pruned passes give plain EM's answer; and waves, on any number of threads, give the same bits."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gmmfast import BayesianGaussianMixture, GaussianMixture
from gmmfast._data.sources import Rows
from gmmfast._em import estep
from gmmfast._em.estep import EStep
from gmmfast._em.sweep import PassCache
from gmmfast._kernels import threads
from gmmfast._kernels.compiler import workspace
from gmmfast._kernels.passes import plan, slabs
from gmmfast._kernels.solver import iteration
from gmmfast._model import layout as layouts
from gmmfast._model.mixtures import Mixture

pytestmark = pytest.mark.stops_early
N, D, K = 4100, 9, 70


def clusters(layout, spread=14, seed=0, shape=(N, D, K)):
    rng, (n, d, size) = np.random.default_rng(seed), shape
    parameters = naive.random_mixture(rng, size, d, layout, spread)
    return parameters[1][rng.integers(size, size=n)] + rng.normal(size=(n, d)), parameters


def mixture_of(weights, means, covariances, name):
    layout = getattr(layouts, name.upper())
    return Mixture.build(layout, weights, means, covariances.reshape(layout.shape(*means.shape)))


class Passes:
    """Over some rows, each checked against the formulas."""

    def __init__(self, X, layout, weights=None):
        self.X, self.layout, self.cache = X, layout, PassCache()
        self.estep = EStep.on(Rows(X, weights))
        self.weights = np.ones(len(X)) if weights is None else weights

    def check(self, weights, means, covariances):
        """Returns the share of the pairs that pruning computed; None if it was off."""
        state, is_single = self.cache.pruning, self.X.dtype == np.float32
        was_on, before = bool(state and state.is_on), state.spent if state else 0
        mixture = mixture_of(weights, means, covariances, self.layout)
        stats = self.estep.accumulate(mixture, None, self.cache)
        X, row_weights = self.X[self.weights > 0], self.weights[self.weights > 0]
        full = weights, means, naive.full_covariances(covariances, self.layout, *means.shape)
        resp = naive.responsibilities(X, *full) * row_weights[:, None]
        likelihood = row_weights @ naive.log_density(X, *full)
        assert_allclose(stats.log_likelihood, likelihood, rtol=1e-5 if is_single else 1e-13)
        scatters = stats.scatters / stats.layout.each(stats.layout.gathered(stats.counts))
        got = (
            stats.counts / row_weights.sum(),
            stats.means,
            stats.layout.as_full(scatters, *means.shape),
        )
        for a, b in zip(got, naive.m_step(X, resp, self.layout), strict=True):
            assert_allclose(a, b, atol=2e-3 if is_single else 1e-10)
        return self.cache.pruning.spent - before if was_on else None


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize(("dtype", "weighted"), [("f8", False), ("f8", True), ("f4", True)])
def test_bounds_hold_however_the_mixture_changes(layout, dtype, weighted, canaries):
    rng, (X, (weights, means, covariances)) = np.random.default_rng(1), clusters(layout)
    row_weights = rng.lognormal(0, 2, N) * (np.arange(N) % 7 > 0) if weighted else None
    X[::7] = np.nan if weighted else X[::7]
    passes = Passes(
        X.astype(dtype, order="F" if layout == "full" and weighted else "C"), layout, row_weights
    )
    shares = [passes.check(weights, means, covariances) for _ in range(3)]
    assert shares[0] is None and shares[1] == pytest.approx(1) and shares[2] < 0.6
    other = naive.random_mixture(rng, K, D, layout)[2]
    for step in 0.02, 0.5:
        means = means + step * rng.normal(size=means.shape)
        covariances = (1 + step) * ((1 - step) * covariances + step * other)
        assert passes.check(weights, means, covariances) is not None
    passes.check(weights[::-1], np.roll(means, 1, 0), covariances)
    passes.check(weights, means, 9 * covariances)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_a_starved_component_stays_exact(layout):
    X, (weights, means, covariances) = clusters(layout)
    passes, full = Passes(X, layout), naive.full_covariances(covariances, layout, K, D)
    passes.check(weights, means, covariances), passes.check(weights, means, covariances)
    means[0] = X[np.argmax(X[:, 0])] + np.eye(D)[0] * 18
    assert naive.responsibilities(X, weights, means, full)[:, 0].sum() < 1e-12
    assert passes.check(weights, means, covariances) is not None


def test_it_is_off_where_it_would_not_pay():
    X, (weights, means, covariances) = clusters("diag")
    passes = Passes(X, "diag")
    widths = [1e3, 1e3, 1e3, 1, 1, 1, 1e3, 1e3, 1e3]
    is_on = [passes.check(weights, means, covariances * w) is not None for w in widths]
    assert is_on == [False] * 5 + [True] * 2 + [False] * 2


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEV", "bayes"])
@pytest.mark.parametrize(
    ("init", "tol"), [("random_from_data", 0), ("random_from_data", "auto"), ("auto", 0)]
)
def test_a_fit_is_the_unpruned_one(kind, init, tol, monkeypatch):
    X, fits = clusters("full", 11)[0], []
    cls = BayesianGaussianMixture if kind == "bayes" else GaussianMixture
    model = cls(n_components=K, init_params=init, tol=tol, max_iter=7, random_state=0)
    states, find = [], workspace.Workspace.record

    def noting_states(space, kind, address):
        if kind is iteration.Run and (passes := find(space, kind, address).estep):
            states.append(passes.sweep.pruning)
        record = find(space, kind, address)
        states.extend([record] * (kind is plan.Pruning))
        return record

    monkeypatch.setattr(workspace.Workspace, "record", noting_states)
    for prunes in True, False:
        states.clear()
        model.set_params(covariance_type="full" if kind == "bayes" else kind).fit(X)
        fits.append((model.lower_bounds_, naive.parameters(model)))
        assert any(state and state.budget > 0 and state.spent > 0 for state in states) == prunes
        monkeypatch.setattr(estep, "Program", lambda *given, prunes=0: plan.Program(*given))
    assert_allclose(fits[0][0], fits[1][0], rtol=1e-10)
    naive.assert_same_mixture(fits[0][1], fits[1][1], 1e-7)


@pytest.mark.parametrize(
    ("n", "d", "size"), [(10**4, 4, 4096), (10**6, 8, 1000), (10**7, 40, 2048), (10**5, 256, 200)]
)
@pytest.mark.parametrize("layout", [layouts.FULL, layouts.DIAG])
def test_its_memory_is_bounded(n, d, size, layout):
    program = estep.Tiled.program(estep.PLAIN, layout, layout)[0]
    room = plan.pruning_sizes(plan.Shape(plan.size_class(n), d, size, np.dtype("f4")), program)
    assert (room is None) == (d == 256 and layout.is_square)  # a copy of its factors is too much
    if room:
        assert plan.Blueprint(plan.Pruning, room._replace(workers=1)).all_bytes <= max(
            64 << 20, n * d
        )


@pytest.mark.parametrize(
    ("kind", "shape", "spread", "change"),
    [
        *((layout, (N, D, K), 14, None) for layout in naive.LAYOUTS),  # pruned
        ("diag", (3001, 16, 200), 1, lambda X: X.astype("f4")),  # groups that share products
        ("full", (3001, 20, 70), 1, None),
        ("full", (2500, 130, 2), 1, None),  # factors in blocks, and a scatter by difference
        ("full", (2100, 12, 40), 3, lambda X: np.where(X > 2, np.nan, X)),
    ],
)
def test_waves_change_no_bit(kind, shape, spread, change, monkeypatch, canaries):
    X = clusters(kind, spread, shape=shape)[0]
    fits = []
    waves = []
    blueprint_for = workspace.blueprint_for

    def noting_waves(kind, sizes):
        blueprint = blueprint_for(kind, sizes)
        waves.extend([1] * (slabs.sweep_in_waves.address() in blueprint.template))
        return blueprint

    noting_waves.cache_clear = blueprint_for.cache_clear
    monkeypatch.setattr(workspace, "blueprint_for", noting_waves)
    model = GaussianMixture(shape[2], covariance_type=kind, init_params="kmeans", max_iter=7)
    for workers in 1, 3, 37:
        monkeypatch.setattr(threads, "available", lambda count=workers: count)
        model.set_params(random_state=0).fit(change(X) if change else X)
        fits.append([model.means_, model.covariances_, model.lower_bounds_])
    assert waves
    for other in fits[1:]:
        for a, b in zip(fits[0], other, strict=True):
            assert_array_equal(a, b)
