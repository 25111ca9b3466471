import gzip
import io
import json
import os
import tracemalloc
from decimal import Decimal
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture

DATA = Path(__file__).parent / "data"
FRAME = pd.DataFrame(naive.blobs(gap=5.0)[0], columns=["länge", "b"])


@pytest.fixture
def path(tmp_path):
    GaussianMixture(3, random_state=0).fit(FRAME).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "model",
    [GaussianMixture(3, covariance_type=kind) for kind in [*naive.LAYOUTS, "EII", "EVE", "VEV"]]
    + [BayesianGaussianMixture(n_components=3, covariance_type=kind) for kind in naive.LAYOUTS]
    + [
        GaussianMixture(
            np.int64(2), means_init=[[0, 0], [5, 0]], weights_init=np.ones(2) / 2, max_iter=0
        )
    ],
    ids=repr,
)
def test_round_trip(model, dtype, path):
    model.set_params(random_state=0).fit(FRAME.astype(dtype)).save(path)
    loaded = gmmfast.load(path)
    assert type(loaded) is type(model)
    assert_equal(loaded.get_params(), model.get_params())
    for name, value in vars(model).items():
        if name.endswith("_"):
            assert_equal(getattr(loaded, name), value)
    assert_array_equal(loaded.score_samples(FRAME), model.score_samples(FRAME))
    assert [file.name for file in path.parent.iterdir()] == ["model"]


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64])
def test_random_state_and_edits_are_saved(path, bits):
    model = GaussianMixture(2, random_state=np.random.RandomState(bits(0))).fit(FRAME)
    model.covariances_ = model.covariances_ * 3
    model.save(path)
    loaded = gmmfast.load(path)
    assert_array_equal(loaded.score_samples(FRAME), model.score_samples(FRAME))
    assert_array_equal(loaded.sample(4)[0], model.sample(4)[0])


def test_version_1_opens():
    model = gmmfast.load(DATA / "version1.npz")
    assert model.feature_names_in_.tolist() == ["a", "b"] and model.half_life == 500
    want = naive.m_step([[0, 0], [2, 0], [0, 2], [2, 2]], np.ones((4, 1)), reg=0.5)
    naive.assert_same_mixture(naive.parameters(model), want, 1e-12)
    centre = pd.DataFrame({"a": [1], "b": [1]})
    assert_allclose(model.score(centre), -np.log(2 * np.pi * 1.5))
    assert model.partial_fit(centre).n_samples_seen_ == 5


def saved_rows(n, first=0):
    """The rows that the files in data/ were fitted to, from the first."""
    i = np.arange(first, first + n)
    return np.c_[np.sin(i * 1.7) + 9 * (i % 2), np.cos(i * 2.3)]


def opened(version, name):
    """The model, once all its fitted arrays are seen to be the file's."""
    path = DATA / f"version{version}_{name}.npz"
    model = gmmfast.load(path)
    for key, value in np.load(path).items():
        if key.endswith("_") and "." not in key:
            assert_array_equal(getattr(model, key), value)
    return model


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_bayesian_model_opens(version):
    model, rows = opened(version, "bayesian"), saved_rows(200)
    assert_allclose(model.score_samples(rows), model.to_sklearn().score_samples(rows))
    assert naive.mislabelled(np.arange(200) % 2, model.partial_fit(rows).predict(rows)) == 0


@pytest.mark.parametrize("version", [1, 2])
def test_a_stream_saved_in_its_warm_up_goes_on_with_its_rows(version):
    model = opened(version, "warm_up").partial_fit(saved_rows(50, 40))
    want = naive.m_step(saved_rows(90), np.eye(2)[np.arange(90) % 2])
    naive.assert_same_mixture(naive.parameters(model), want, 1e-9, any_order=True)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stream_saved_after_its_warm_up_goes_on_with_its_statistics(version):
    model = opened(version, "stream").partial_fit(saved_rows(1000, 9000))
    recent = 1 - 0.9**3
    weights = np.repeat([(1 - recent) / 9000, recent / 1000], [9000, 1000])[:, None]
    want = naive.m_step(saved_rows(10_000), np.eye(2)[np.arange(10_000) % 2] * weights, "tied")
    naive.assert_same_mixture(naive.parameters(model), want, 1e-9, any_order=True)


@pytest.mark.parametrize("name", ["warm_up", "classifier", "regressor", "imputer"])
def test_the_names_in_the_format_stay_as_they_are(name, path):
    def names(value):
        if isinstance(value, list):
            return list(map(names, value))
        return {k: names(v) for k, v in value.items()} if isinstance(value, dict) else None

    opened(3, name).save(path)
    new, old = (
        names(json.loads(str(np.load(file)["header"])))
        for file in (path, DATA / f"version3_{name}.npz")
    )
    assert new == old


def test_a_saved_warm_up_goes_on_from_its_groups():
    model = opened(3, "warm_up").partial_fit(saved_rows(500, 40))
    want = naive.m_step(saved_rows(540), np.eye(2)[np.arange(540) % 2])
    naive.assert_same_mixture(naive.parameters(model), want, 0.01, any_order=True)


def test_saved_pipeline_estimators_open():
    rows, names = saved_rows(60), np.array(["even", "odd"] * 30)
    assert_array_equal(opened(3, "classifier").predict(rows), names)
    line = np.polyval(np.polyfit(*rows.T, 1), rows[:, 0])
    assert_allclose(opened(3, "regressor").predict(rows[:, :1]), line, atol=1e-9)
    assert_allclose(opened(3, "imputer").transform([[rows[0, 0], np.nan]]).iloc[0, 1], line[0])


@pytest.mark.parametrize(
    "y",
    [np.array(["a", "b"], object), np.array(["a", "b"]), np.array([3, 9]), np.array([True, False])],
)
def test_a_classifier_keeps_its_classes(y, path):
    y = y[(FRAME["b"] > 2).to_numpy(int)]
    model = gmmfast.MixtureClassifier(range(1, 3), covariance_type={"EII", "full"}).fit(FRAME, y)
    model.save(path)
    loaded = gmmfast.load(path)
    assert_array_equal(loaded.predict(FRAME), model.predict(FRAME), strict=True)
    assert_array_equal(loaded.predict_proba(FRAME), model.predict_proba(FRAME))
    rewrite(path, class_prior_=np.ones(3) / 3)
    with pytest.raises(ValueError, match="inconsistent"):
        gmmfast.load(path)


@pytest.mark.parametrize("columns", ["b", ["b"], ["b", "länge"]])
def test_a_regressor_keeps_the_shape_of_its_targets(columns, path):
    X = FRAME**2
    model = gmmfast.MixtureRegressor(2).fit(X, FRAME[columns])
    model.save(path)
    assert_array_equal(gmmfast.load(path).predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype("float64[pyarrow]"),
        lambda frame: frame.astype(object),
        lambda frame: frame.map(Decimal),
        lambda frame: pytest.importorskip("polars").from_pandas(frame),
    ],
)
def test_settings_are_saved_as_numbers_whatever_their_form(form, path):
    means = FRAME.iloc[:2]
    model = GaussianMixture(2, means_init=form(means), fixed={"means": form(means)}).fit(FRAME)
    model.save(path)
    loaded = gmmfast.load(path)
    assert loaded.bic(FRAME) == model.bic(FRAME)
    assert_array_equal(loaded.fit(FRAME).means_, means)


def test_a_file_with_options_opens_whole():
    model = opened(2, "options")
    assert model.prior == gmmfast.Prior(shrinkage=0.5) and model.fixed == {"weights": {1: 0.25}}
    assert_allclose([model.noise_density_, model.weights_[1]], [1e-3, 0.25])
    assert_allclose(model.score([[1e3, 1e3]]), np.log(1e-3 * model.noise_weight_))


def rewrite(path, header=None, **changes):
    arrays = dict(np.load(path)) | changes
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | (header or {}))
    with path.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("version 99, newer", {"header": {"version": 99}}),
        ("not a gmmfast model", {"header": {"format": "other"}}),
        ("inconsistent", {"header": {"class": "os.system"}}),
        ("inconsistent.*means_", {"means_": None}),
        ("inconsistent.*shape", {"means_": np.zeros((3, 5))}),
        ("inconsistent.*NaN", {"means_": np.full((3, 2), np.nan)}),
        ("inconsistent.*normalized", {"weights_": np.full(3, 0.5)}),
        ("inconsistent.*disagree", {"covariances_": np.array([np.eye(2) * 7] * 3)}),
        ("inconsistent.*triangular", {"precisions_cholesky_": np.ones((3, 2, 2))}),
        ("not a gmmfast model", {"weights_": np.array([{}, 1, 2], object)}),
    ],
)
def test_a_wrong_file_is_named(path, message, changes):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message):
        gmmfast.load(path)


def test_a_truncated_or_foreign_file(path):
    whole = path.read_bytes()
    for content in b"", b"a,b\n1,2\n", whole[:100], whole[:-30]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated"):
            gmmfast.load(path)
    np.savez(path.with_suffix(".npz"), x=[1])
    with pytest.raises(ValueError, match="not a gmmfast model"):
        gmmfast.load(path.with_suffix(".npz"))


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        GaussianMixture().fit(FRAME).save(path)
    assert path.read_bytes() == before and len(list(path.parent.iterdir())) == 1


@pytest.mark.parametrize("entry", ["header", "other"])
def test_a_foreign_file_is_not_inflated(path, entry):
    with path.open("wb") as file:
        np.savez_compressed(file, **{entry: np.zeros(5_000_000)})
    tracemalloc.start()
    with pytest.raises(ValueError, match="no gmmfast header"):
        gmmfast.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("value", ["nan", "inf", "-1"])
def test_every_number_of_a_stream_is_checked(path, value, version):
    path.write_bytes(whole := (DATA / f"version{version}_warm_up.npz").read_bytes())
    arrays = dict(np.load(path))
    signed = {"nan": ("rows", "steps"), "inf": ("steps",), "-1": ("means", "rows")}[value]
    names = [name for name in arrays if "." in name and not name.endswith(signed)]
    changes = [{name: np.full(arrays[name].shape, float(value))} for name in names]
    for name in "typical_weight", "ridge", "seen":
        state = json.loads(str(arrays["header"]))["state"]
        owner = {"ridge": state["regulariser"]["dict"], "seen": state["stream"]["dict"]}
        owner.get(name, state)[name] = {"float": value}
        changes.append({"header": {"state": state}})
    assert len(changes) >= 7
    for change in changes:
        path.write_bytes(whole)
        rewrite(path, **change)
        with pytest.raises(ValueError, match="inconsistent"):
            gmmfast.load(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_file_objects_and_things_that_are_not_files(path):
    model, buffer, (read, write) = gmmfast.load(path), io.BytesIO(), os.pipe()
    model.save(buffer)
    with open(write, "wb") as pipe:
        model.save(pipe)
    with open(read, "rb") as pipe:
        assert (
            gmmfast.load(pipe).score(FRAME)
            == gmmfast.load(buffer).score(FRAME)
            == model.score(FRAME)
        )
    with gzip.open(path, "wb") as zipped:
        model.save(zipped)
    with gzip.open(path) as zipped:
        assert gmmfast.load(zipped).score(FRAME) == model.score(FRAME)
    with pytest.raises(TypeError, match="binary mode"):
        model.save(io.StringIO())
    os.mkfifo(fifo := path.with_name("fifo"))
    for target in fifo, path.parent:
        with pytest.raises(ValueError, match="not a plain file"):
            model.save(target)
    assert fifo.is_fifo()
