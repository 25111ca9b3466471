"""scikit-learn's conventions, the forms that input takes, and what bad input is told."""

import copy
import pickle
import re

import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gmmfast import BayesianGaussianMixture, GaussianMixture, select
from gmmfast._kernels import threads

X, LABELS = naive.blobs(gap=5.0)
WHOLE = np.rint(4 * X + 30).clip(0, 255)
CLASSES = [GaussianMixture, BayesianGaussianMixture]


@parametrize_with_checks([GaussianMixture(), BayesianGaussianMixture()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_is_scikit_learns_class():
    assert isinstance(GaussianMixture(), mixture.GaussianMixture)
    assert isinstance(BayesianGaussianMixture(), mixture.BayesianGaussianMixture)
    assert not GaussianMixture(init_params="random").__sklearn_tags__().array_api_support


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2, 3]}, cv=2).fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    table = np.zeros(len(array), [("flag", "u1"), ("row", "f8", 2)])
    table["row"] = array
    return table["row"]


FORMS = {
    "list": lambda a: a.tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "masked": np.ma.masked_invalid,
    "pandas": lambda a: pd.DataFrame(a, columns=["a", "b"]),
    "pandas mixed": lambda a: pd.DataFrame(a).astype({0: "Int64", 1: "float32"}),
    "polars": lambda a: pytest.importorskip("polars").DataFrame(a, schema=["a", "b"]),
} | {
    dtype: lambda a, dtype=dtype: a.astype(dtype)
    for dtype in ["int64", "int16", "uint8", "float16", ">f8", "longdouble", "object"]
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_float_answer(form):
    given = FORMS[form](WHOLE)
    want, got = (GaussianMixture(3, random_state=0).fit(rows) for rows in (WHOLE, given))
    assert_allclose(got.covariances_, want.covariances_, rtol=1e-12)
    assert_allclose(got.score_samples(given), want.score_samples(WHOLE), rtol=1e-12)
    assert_array_equal(got.predict(given), want.predict(WHOLE))


def test_booleans():
    flags = np.random.default_rng(0).random((200, 4)) < 0.3
    got, want = (
        GaussianMixture(2, reg_covar=0.1, random_state=0).fit(r) for r in (flags, 1.0 * flags)
    )
    assert_allclose(got.predict_proba(flags), want.predict_proba(1.0 * flags))


def with_value(value):
    rows = X.copy()
    rows[-1, 1] = value
    return rows


BAD = {
    "infinity in column 1": (with_value(np.inf), {}),
    "too large|overflow": (with_value(1e200), {}),
    "0 sample": (X[:0], {}),
    "0 feature": (X[:, :0], {}),
    "Expected 2D": (X[:, 0], {}),
    "dim 3": (X[:, :, None], {}),
    "[Ss]parse": (scipy.sparse.csr_array(X), {}),
    "[Cc]omplex": (X * 1j, {}),
    "strings": (np.full(X.shape, "a"), {}),
    "dates": (WHOLE.astype(int).astype("datetime64[s]"), {}),
    "n_samples >= n_components": (X[:2], {}),
    "Negative": (X, {"sample_weight": -np.ones(600)}),
    "non-zero": (X, {"sample_weight": np.zeros(600)}),
    "NaN": (X, {"sample_weight": np.full(600, np.nan)}),
    "expected \\(600,\\)": (X, {"sample_weight": np.ones(5)}),
    "from 0 to 2": (X, {"init_labels": LABELS + 1}),
    "5 entries": (X, {"init_labels": LABELS[:5]}),
    "no row to component 2": (X, {"init_labels": LABELS % 2}),
}


@pytest.mark.parametrize("message", BAD)
@pytest.mark.parametrize("cls", CLASSES)
def test_bad_input_is_named_and_changes_nothing(cls, message):
    frame = pd.DataFrame(np.c_[X, X[:, 0] ** 2], columns=["a", "b", "c"])
    model = cls(n_components=3, random_state=0).fit(frame)
    before = pickle.dumps(vars(model))
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(BAD[message][0], **BAD[message][1])
    assert pickle.dumps(vars(model)) == before


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "score_samples", "score", "mahalanobis", "impute", "bic"]
)
def test_bad_input_at_prediction(method):
    frame = pd.DataFrame(X, columns=["a", "b"])
    ask = getattr(GaussianMixture(3, random_state=0).fit(frame), method)
    with pytest.raises(ValueError, match="infinity in column 'b'"):
        ask(pd.DataFrame(with_value(-np.inf), columns=["a", "b"]))
    with pytest.raises(ValueError, match="same order"):
        ask(frame[["b", "a"]])


@pytest.mark.parametrize(
    "settings", [{"n_jobs": 0}, {"tol": "fast"}, {"covariance_type": "VVX"}, {"half_life": 0}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GaussianMixture(**settings).fit(X)


def test_a_model_too_large_for_memory_is_refused():
    rows = np.broadcast_to(0.0, (100_000, 50_000))
    with pytest.raises(MemoryError, match=r"n_components=500 full .* 50000 features .* GiB"):
        GaussianMixture(500).fit(rows)


def test_warns_when_out_of_iterations():
    with pytest.warns(ConvergenceWarning):
        assert not GaussianMixture(3, init_params="random", max_iter=2).fit(X).converged_


def test_warm_start_refuses_another_shape():
    model = GaussianMixture(3, warm_start=True, random_state=0).fit(X)
    with pytest.raises(ValueError, match="n_components is 2"):
        copy.copy(model).set_params(n_components=2).fit(X)
    with pytest.raises(ValueError, match="covariance_type='diag'"):
        model.set_params(covariance_type="diag").predict(X)


@pytest.mark.parametrize("init", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.stops_early
def test_integer_weights_are_repeats_and_zero_is_absent(cls, layout, init):
    times = np.append(np.random.default_rng(0).integers(0, 4, len(X) - 1), 0)
    rows, repeated = np.where(times[:, None] == 0, [1e200, np.nan], X), np.repeat(X, times, axis=0)
    settings = {"covariance_type": layout, "init_params": init, "tol": 1e-4, "max_iter": 15}
    want = cls(n_components=3, random_state=0, **settings).fit(repeated)
    got = cls(n_components=3, random_state=0, **settings).fit(rows, sample_weight=times)
    naive.assert_same_mixture(naive.parameters(got), naive.parameters(want), 1e-6)
    assert_allclose(got.score(rows, sample_weight=times), want.score(repeated))
    for name in ["aic", "bic", "icl"] if cls is GaussianMixture else []:
        assert_allclose(getattr(got, name)(rows, times), getattr(want, name)(repeated))


def test_weights_are_repeats_on_a_subsample_too():
    times = np.random.default_rng(0).integers(0, 100, len(X))
    want = GaussianMixture(3, random_state=0).fit(np.repeat(X, times, axis=0))
    got = GaussianMixture(3, random_state=0).fit(X, sample_weight=times)
    naive.assert_same_mixture(naive.parameters(got), naive.parameters(want), 1e-3, any_order=True)


@pytest.mark.parametrize("unit", [1e-200, 1e-3, 1e4, 1e30, 1e200])
def test_the_unit_of_the_weights_does_not_matter(unit):
    weights = np.random.default_rng(0).random(len(X))
    got, want = (
        GaussianMixture(3, random_state=0).fit(X, None, w) for w in (weights * unit, weights)
    )
    naive.assert_same_mixture(naive.parameters(got), naive.parameters(want), 1e-2, any_order=True)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_init_labels(layout):
    model = GaussianMixture(3, covariance_type=layout, max_iter=0, reg_covar=0)
    model.fit(X + 1e6, init_labels=LABELS)
    want = naive.m_step(X + 1e6, np.eye(3)[LABELS], layout)
    naive.assert_same_mixture(naive.parameters(model), want, 1e-9)


@pytest.mark.parametrize("layout", naive.LAYOUTS)
def test_samples_are_independent_draws(layout):
    parameters = naive.random_mixture(np.random.default_rng(0), 3, 4, layout, spread=5)
    model = GaussianMixture.from_parameters(*parameters, layout)
    rows, labels = model.sample(60_000, random_state=0)
    naive.assert_same_mixture(naive.m_step(rows, np.eye(3)[labels]), naive.parameters(model), 0.05)
    assert_allclose(np.bincount(labels[:3000]) / 3000, model.weights_, atol=0.03)
    assert_array_equal(model.sample(5, random_state=1)[0], model.sample(5, random_state=1)[0])


@pytest.mark.parametrize("layout", ["full", "diag"])
def test_threads_change_no_draw_and_no_restart(layout, monkeypatch):
    found = []
    for count in 1, 3:
        monkeypatch.setattr(threads, "available", lambda count=count: count)
        model = GaussianMixture(5, covariance_type=layout, n_init=3, random_state=0).fit(X)
        found.append(model.sample(200_000)[0])
    assert_array_equal(*found)
    assert len(np.unique(found[0][:, 0])) == 200_000  # no two blocks share their numbers


@pytest.mark.parametrize("init", ["auto", "kmeans"])
def test_progress_shows_the_start_and_the_likelihood(init, capsys):
    model = GaussianMixture(3, init_params=init, progress=True, random_state=0).fit(X)
    shown = capsys.readouterr().err
    assert re.search(r"start: [1-9]\d* passes", shown)
    assert f"log-likelihood={model.lower_bound_:.6f}" in shown


@pytest.mark.parametrize("unit", [1e-200, 1 / 600, 0.5])
def test_weights_that_cannot_be_counts_stand_for_their_effective_number(unit):
    weights = np.random.default_rng(0).random(len(X))
    counts = weights * weights.sum() / np.square(weights).sum()
    model = GaussianMixture(3, random_state=0).fit(X)
    want = model._n_parameters() * np.log(counts.sum()) - 2 * counts @ model.score_samples(X)
    assert_allclose(model.bic(X, weights * unit), want)
    for cls in CLASSES:
        got, want = (
            cls(n_components=3, random_state=0).fit(X, None, w) for w in (weights * unit, counts)
        )
        naive.assert_same_mixture(naive.parameters(got), naive.parameters(want), 1e-4)
    assert select(X, range(1, 6), "VVV", sample_weight=weights * unit).best_.n_components == 3
