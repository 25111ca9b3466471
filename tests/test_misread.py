"""Input that must not be misread in silence, and valid input that must not fail."""

import io

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture, Prior

X, LABELS = naive.blobs(sizes=(60, 40), d=3)
IRIS = load_iris().data


def masked(values):
    return np.ma.array(values, mask=np.arange(len(values)) == 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.fit(X, labels=masked(LABELS)),
        lambda m: m.fit(X, init_labels=masked(LABELS)),
        lambda m: m.fit(X, sample_weight=masked(np.ones(100))),
        lambda m: m.fit(X, error_covariances=[masked(np.ones(3))] * 100),
        lambda m: m.fit(X).condition([0], masked([1.0])),
        lambda m: m.set_params(means_init=[masked(np.ones(3))] * 2).fit(X),
        lambda m: gmmfast.MixtureRegressor(1).fit(X, masked(X[:, 0])),
        lambda m: gmmfast.MixtureClassifier(1).fit(X, masked(LABELS)),
        lambda m: gmmfast.MixtureClassifier(1).fit(X, masked(np.array(["a", "b"])[LABELS])),
        lambda m: gmmfast.fit_many([X], sample_weight=[masked(np.ones(100))]),
    ],
)
def test_a_masked_argument_is_refused(call):
    with pytest.raises(ValueError, match=r"NaN|nan|finite"):
        call(GaussianMixture(2))


def test_integer_column_names_are_names():
    frame = pd.DataFrame(X + np.array([0, 100, 200]), columns=[2, 0, 7])
    model = GaussianMixture().fit(frame)
    assert_allclose(model.marginal([0, 7]).marginal(7).means_, [[frame[7].mean()]])
    assert_allclose(model.condition([0], frame.mean()).means_, [frame[[2, 7]].mean()])
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame[[0, 2, 7]])
    assert_allclose(model.fit(frame.to_numpy()).marginal(0).means_, [[frame[2].mean()]])


def test_rows_with_no_value_are_no_evidence():
    padded = np.r_[X, np.full((300, 3), np.nan)]
    model, chosen = GaussianMixture(2).fit(padded), gmmfast.select(padded, 2, "full")
    got = model.bic(padded), chosen.table_[0]["bic"], model.summary(padded).criteria["bic"]
    assert_allclose(got, GaussianMixture(2).fit(X).bic(X), 1e-3)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_strong_prior_has_the_scale_of_the_observed_values(kind):
    rows = np.random.default_rng(0).normal(0, 3, (3000, 2))
    rows[400:, 1] = np.nan
    model = GaussianMixture(covariance_type=kind, prior=Prior(dof=1e6)).fit(rows)
    assert_allclose(model._read().variances(), [np.nanvar(rows, 0)], 0.02)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:The winner")
def test_no_failed_jump_ends_a_fit(seed, tmp_path):
    np.save(tmp_path / "rows.npy", IRIS)
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r") if seed == 3 else IRIS
    settings = {"noise": "uniform", "prior": "default", "random_state": seed}
    assert gmmfast.select(rows, range(1, 10), ["EII", "VVI", "EEE"], **settings).best_.converged_


def test_a_null_of_no_width_behind_errors():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 1)) * np.where(rng.random((2000, 1)) < 0.2, 5, 1)
    model = GaussianMixture(2, fixed={"means": 0, "covariances": {0: 0}})
    errors = {"error_covariances": np.ones(rows.shape)}
    assert_allclose(model.fit(rows, **errors).weights_[0], 0.8, atol=0.04)
    assert np.isfinite(model.bic(rows, **errors))


def test_noise_that_takes_every_row_is_named():
    with pytest.raises(ValueError, match="noise has taken every row"):
        GaussianMixture(2, noise=1e200, reg_covar=0, tol=0).fit(X)


def test_a_bootstrap_with_an_empty_component():
    start = {"means_init": [[100], [0]], "weights_init": [0.5] * 2}
    model = GaussianMixture(2, precisions_init=np.ones((2, 1, 1)), **start)
    rows = X[:, 2:].astype("f4")
    assert model.fit(rows).bootstrap(rows, 30, 0).standard_errors["weights"].max() < 1e-9


@pytest.mark.parametrize("seed", range(8))
def test_a_warm_bayesian_fit_ends_on_the_new_rows(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 50, 2))
    model = BayesianGaussianMixture(warm_start=True).fit(first).fit(second)
    assert_allclose(model.means_, [second.mean(0)])


def test_sets_that_are_all_too_small_take_no_memory_for_a_result():
    result = gmmfast.fit_many(np.random.default_rng(0).normal(size=(40, 2, 100)))
    assert not any(result.covariances_.strides) and np.isnan(result.covariances_).all()
    with pytest.raises(MemoryError, match="9,000 sets"):
        gmmfast.fit_many(np.zeros((9000, 1, 900)), 9)


def test_plots_keep_names_as_text_and_outliers_off_the_axes():
    frame = pd.DataFrame(np.r_[IRIS[:, :2], [[1e4, 3]]], columns=["cost ($) % of ($)", "a_$_b_$"])
    model = GaussianMixture(2, noise="uniform", random_state=0).fit(frame)
    for draw in gmmfast.plot.density, gmmfast.plot.components:
        (ax := draw(model, frame)).figure.savefig(io.BytesIO())
        assert ax.get_xlim()[1] < 20
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_the_imputer_sets_its_output_for_arrow():
    table = pytest.importorskip("pyarrow").table({"a": [1.0, None, 3, 5], "b": [2.0, 1, 4, 3]})
    filled = gmmfast.MixtureImputer(1).set_output(transform="pandas").fit_transform(table)
    assert list(filled) == ["a", "b"] and filled.notna().all(axis=None)


def test_skops_keeps_a_stream():
    skops = pytest.importorskip("skops.io")
    stored = skops.dumps(model := GaussianMixture(2, random_state=0).partial_fit(X))
    loaded = skops.loads(stored, trusted=skops.get_untrusted_types(data=stored))
    assert_allclose(loaded.partial_fit(X).means_, model.partial_fit(X).means_, atol=1e-6)
