"""Code that was written for sklearn.mixture, and models that were not fitted here."""

import pickle
import re

import naive
import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from skimage.feature import fisher_vector

import gmmfast
from gmmfast import SKLEARN_DEFAULTS, BayesianGaussianMixture, GaussianMixture

X = naive.blobs(d=3, gap=4.0)[0]


def test_scikit_learns_own_tests(python, tmp_path):
    script = """
        import sys, pytest
        sys.exit(pytest.main(["-q", "-p", "sklearn_defaults", "-p", "no:cacheprovider",
                              "--pyargs", "sklearn.mixture.tests", "-k", sys.argv[1]]))
    """
    chosen = "not array_api"
    if sklearn.__version__.startswith("1.6."):  # one message had other words then
        chosen += " and not test_regularisation"
    assert int(re.search(r"(\d+) passed", python(script, chosen, cwd=tmp_path))[1]) > 60


def test_patching():
    theirs = sklearn.mixture.GaussianMixture, sklearn.mixture.BayesianGaussianMixture
    try:
        gmmfast.patch_sklearn()
        gmmfast.patch_sklearn()
        assert sklearn.mixture.GaussianMixture is GaussianMixture
        assert sklearn.mixture.BayesianGaussianMixture is BayesianGaussianMixture
        assert type(GaussianMixture().fit(X).to_sklearn()) is theirs[0]
    finally:
        gmmfast.unpatch_sklearn()
    assert (sklearn.mixture.GaussianMixture, sklearn.mixture.BayesianGaussianMixture) == theirs


def pinned(base):
    class Pinned(base):
        def _m_step(self, X, log_resp, xp=None):
            super()._m_step(X, log_resp)
            self.means_[0] = 0

    return Pinned(n_components=3, random_state=0)


@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
def test_a_fitting_hook_is_honoured(cls):
    ours, theirs = pinned(cls).fit(X), pinned(cls._sklearn_class).fit(X)
    assert_allclose(ours.means_, theirs.means_)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert ours.tol == "auto"
    with pytest.raises(ValueError, match=r"_m_step.*sample_weight"):
        ours.fit(X, sample_weight=np.ones(len(X)))
    with pytest.raises(ValueError, match=r"_m_step.*partial_fit"):
        ours.partial_fit(X)


def test_scoring_and_public_hooks_are_honoured():
    class Biased(GaussianMixture):
        def _estimate_log_weights(self, xp=None):
            return np.array([-1e3, 0.0])

        def fit_predict(self, X, y=None):
            self.calls_ = 1
            return super().fit_predict(X, y)

    model = Biased(2, random_state=0).fit(X)
    assert model.calls_ == 1 and model.predict(X).all()
    assert_allclose(model.score(X), model.score_samples(X).mean())


def test_fisher_vector():
    model = GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    assert_allclose(
        fisher_vector(X[:50], model), fisher_vector(X[:50], model.to_sklearn()), atol=1e-12
    )


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
def test_conversions(cls, layout):
    ours = cls(n_components=3, covariance_type=layout, random_state=0).fit(X)
    theirs = ours.to_sklearn()
    assert type(theirs) is cls._sklearn_class and not np.shares_memory(ours.means_, theirs.means_)
    assert_allclose(theirs.score_samples(X), ours.score_samples(X))
    back = cls.from_sklearn(theirs.fit(X))
    assert type(back) is cls and back.tol == SKLEARN_DEFAULTS["tol"]
    assert_allclose(back.predict_proba(X), theirs.predict_proba(X), atol=1e-10)
    with pytest.raises(TypeError, match="Expected"):
        cls.from_sklearn(object())


@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_from_parameters_and_mahalanobis(layout):
    model = GaussianMixture.from_parameters(
        *naive.random_mixture(np.random.default_rng(0), 2, 3, layout), layout
    )
    _, means, covariances = mixture = naive.parameters(model)
    assert_allclose(model.score_samples(X), naive.log_density(X, *mixture))
    want = [
        cdist(X, [m], "mahalanobis", VI=np.linalg.inv(c))[:, 0]
        for m, c in zip(means, covariances, strict=True)
    ]
    assert_allclose(model.mahalanobis(X), np.transpose(want) ** 2)
    assert_allclose(model.mahalanobis(means).diagonal(), 0, atol=1e-20)


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("normalized", ([0.5, 0.4], [[0], [1]], [[[1]], [[1]]])),
        ("range", ([1.5, -0.5], [[0], [1]], [[[1]], [[1]]])),
        ("means must have shape", ([1], [0], [[[1]]])),
        ("NaN", ([1], [[np.nan]], [[[1]]])),
        ("shape", ([1], [[0, 0]], [[[1]]])),
        ("positive-definite", ([1], [[0, 0]], [[[1, 2], [2, 1]]])),
        ("symmetric", ([1], [[0, 0]], [[[1e-12, 5e-13], [0, 1e-12]]])),
        ("constraints of EII", ([0.5, 0.5], [[0], [1]], [1, 2], "EII")),
        ("covariance_type", ([1], [[0]], [1], "round")),
    ],
)
def test_from_parameters_checks(message, arguments):
    with pytest.raises(ValueError, match=message):
        GaussianMixture.from_parameters(*arguments)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize("d", [3, 24])
def test_attributes_set_by_hand_are_believed(layout, d):
    rows = naive.blobs(d=d)[0]
    model = GaussianMixture(3, covariance_type=layout, random_state=0).fit(rows)
    weights, means, covariances = naive.parameters(model)
    factors = model.precisions_cholesky_.copy()
    covariances = covariances.copy()

    def check(scale):
        want = naive.log_density(rows, weights, means, covariances * scale)
        assert_allclose(model.score_samples(rows), want)
        assert_allclose(model.to_sklearn().score_samples(rows), want)

    model.covariances_[...] *= 2
    check(2)
    model.covariances_ = model.covariances_ * 2
    check(4)
    model.precisions_cholesky_ = factors / 3
    check(9)
    if layout in ("full", "tied"):  # a lower factor, as users often compute it
        model.precisions_cholesky_[...] = np.linalg.cholesky(model.precisions_)
        check(1)
    model.covariances_ = -model.covariances_
    with pytest.raises(ValueError, match="positive definite"):
        model.predict(rows)


def test_a_model_assembled_by_hand():
    model = GaussianMixture(2, covariance_type="diag")
    model.weights_, model.means_, model.covariances_ = [0.5, 0.5], [[0], [9]], [[1], [4]]
    assert_array_equal(model.predict([[1], [5]]), [0, 1])
    with pytest.raises(ValueError, match="2 features"):
        model.predict([[1, 2]])


def wide_model():
    rows = naive.blobs(d=70)[0] * np.linspace(1, 2, 70)
    return GaussianMixture(3, random_state=0).fit(rows), rows


@pytest.mark.parametrize(
    "edit", [lambda c: c * 4, lambda c: c[:, ::-1, ::-1].copy(), lambda c: c[::-1].copy()]
)
@pytest.mark.parametrize("n", [1, 2, 50])
def test_edits_that_keep_the_sum_of_the_bits_are_seen(edit, n):
    model, rows = wide_model()
    held, means = model.covariances_, model.means_
    model.score(rows[:n])
    held[...], means[:, 0] = edit(held), -means[:, 0]
    want = naive.log_density(rows[:n], *naive.parameters(model))
    assert_allclose(model.score_samples(rows[:n]), want)


@pytest.mark.parametrize("scores_between", [False, True])
@pytest.mark.parametrize("last", ["covariances_", "precisions_cholesky_"])
def test_the_later_of_two_edits_wins(last, scores_between):
    model, rows = wide_model()
    weights, means, covariances = naive.parameters(model)
    want = naive.log_density(rows, weights, means, covariances * 4)
    edits = {"covariances_": 4, "precisions_cholesky_": 0.5}
    getattr(model, min(edits.keys() - {last}))[...] *= 3
    if scores_between:
        model.score(rows)
    getattr(model, last)[...] *= edits[last]
    assert_allclose(pickle.loads(pickle.dumps(model)).score_samples(rows), want)
    assert_allclose(model.score_samples(rows), want)


@pytest.mark.parametrize("name", ["weights_", "means_", "covariances_", "precisions_cholesky_"])
def test_a_nan_parameter_is_named(name):
    model = GaussianMixture(2, random_state=0).fit(X)
    getattr(model, name).flat[-1] = np.nan
    for ask in model.predict, model.score, lambda _: model.sample():
        with pytest.raises(ValueError, match=f"{name} contains NaN"):
            ask(X)
