"""Pickles name only public classes, hold no rows, and open in every later release."""

import copy
import gzip
import io
import pickle
import pickletools
from pathlib import Path

import joblib
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_saving import saved_rows

import gmmfast
from gmmfast import GaussianMixture

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.InconsistentVersionWarning")
X = saved_rows(60)
FRAME = pd.DataFrame(X, columns=["a", "b"])


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def through_file(model):
    model.save(file := io.BytesIO())
    return gmmfast.load(file)


@pytest.fixture(params=["release_0.2.0", "version3", "again"])
def stored(request):
    """An object of every class, and the answers that release 0.2.0 gave."""
    name = "release_0.2.0" if request.param == "again" else request.param
    found = pickle.loads(
        gzip.decompress((Path(__file__).parent / f"data/{name}.pickle.gz").read_bytes())
    )
    return through_pickle(found) if request.param == "again" else found


def test_stored_models_answer_as_they_did(stored):
    objects, answers = stored
    for name, densities in answers["densities"].items():
        assert_allclose(objects[name].score_samples(FRAME if name == "plain" else X), densities)
    assert_allclose(
        objects["classifier"].predict_log_proba(FRAME), answers["classifier"], atol=1e-9
    )
    assert_allclose(objects["regressor"].predict(X[:, :1]), answers["regressor"], strict=True)
    assert_allclose(objects["imputer"].transform([[9, np.nan]]).to_numpy(), answers["imputer"])
    assert objects["unfitted"].prior == gmmfast.Prior(dof=9)
    assert objects["options"].fit(X).weights_[1] == 0.25


def test_stored_results_are_whole(stored):
    objects, answers = stored
    for name, text in answers["shown"].items():
        assert repr(objects[name].summary() if name == "plain" else objects[name]) == text
    assert_allclose(objects["many"][2].score_samples(X), answers["many"])
    assert_array_equal(np.concatenate(objects["many"].predict([X] * 3)), answers["labels"])
    assert objects["summary"].table == answers["table"]
    assert_allclose(objects["statistics"].counts.sum(1), 30, atol=0.5)
    assert repr(objects["selection"].table_).startswith("covariance_type")


def test_stored_streams_go_on(stored):
    model = stored[0]["stream"].partial_fit(saved_rows(1000, 9000))
    weights = np.repeat([0.9**3 / 9000, (1 - 0.9**3) / 1000], [9000, 1000])[:, None]
    want = naive.m_step(saved_rows(10_000), np.eye(2)[np.arange(10_000) % 2] * weights, "tied")
    naive.assert_same_mixture(naive.parameters(model), want, 1e-9, any_order=True)
    model = stored[0]["warm_up"].partial_fit(saved_rows(500, 40))
    want = naive.m_step(saved_rows(540), np.eye(2)[np.arange(540) % 2])
    naive.assert_same_mixture(naive.parameters(model), want, 0.01, any_order=True)


def test_pickles_name_only_public_classes(stored):
    classes = {name for name in gmmfast.__all__ if isinstance(getattr(gmmfast, name), type)}
    values = [*stored[0].values(), gmmfast.CollapseWarning(), stored[0]["selection"].table_]
    values += [gmmfast.MixtureOutlierDetector().fit(X), gmmfast.StudentMixture().fit(X)]
    texts = {
        text for _, text, _ in pickletools.genops(pickle.dumps(values)) if isinstance(text, str)
    }
    assert classes <= texts
    assert {text for text in texts if "gmmfast" in text} == {"gmmfast"}


def test_a_newer_pickle_is_refused():
    model = GaussianMixture()
    with pytest.raises(ValueError, match="version 99, newer"):
        model.__setstate__(model.__getstate__() | {"_format_version": 99})


class Extended(GaussianMixture):
    def note(self):
        return self._note


def test_a_subclass_and_an_unfinished_edit_survive(tmp_path):
    model = Extended(2, covariance_type="diag").partial_fit(X)
    model._note, variances = "mine", model.covariances_.copy()
    model.set_params(covariance_type="full")
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    loaded.covariances_ = variances[:, None] * np.eye(2)
    assert loaded.note() == "mine"
    assert_allclose(
        through_pickle(loaded).score(X), model.set_params(covariance_type="diag").score(X)
    )


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("cls", [GaussianMixture, gmmfast.BayesianGaussianMixture])
def test_a_stored_stream_holds_no_rows(cls, d):
    rows = np.random.default_rng(d).normal(size=(300, d))
    model = cls(n_components=2, random_state=0).partial_fit(rows[:200])
    later = through_file(model).partial_fit(rows[200:])
    for each in (
        model,
        later,
        *([model.adapt(rows), model.sorted()] if cls is GaussianMixture else []),
    ):
        each.save(file := io.BytesIO())
        whole = file.getvalue() + pickle.dumps(each)
        assert not any(value.tobytes() in whole for value in rows.flat)


def test_a_copy_goes_on_exactly():
    model = GaussianMixture(2, random_state=0).partial_fit(X)
    copies = [copy.deepcopy(model), copy.copy(model), model]
    for each in copies:
        assert_array_equal(each.partial_fit(X + 1).means_, copies[0].means_)


@pytest.mark.parametrize(
    ("kind", "size", "store"),
    [("full", 25, through_file), ("tied", 9, through_pickle), ("diag", 60, through_pickle)],
)
def test_a_stream_that_is_stored_after_every_batch_ends_well(kind, size, store):
    rng = np.random.default_rng(size)
    weights, means, covariances = naive.random_mixture(rng, 6, 4, kind, 3)
    truth = GaussianMixture.from_parameters(weights, means, covariances, kind)
    rows, new = np.split(truth.sample(18_000, 0)[0] * [1e-3, 1, 1, 1e3], [12_000])
    kept, stored = (GaussianMixture(6, covariance_type=kind, random_state=0) for _ in range(2))
    for batch in np.array_split(
        np.where(rng.random(rows.shape) < 0.02, np.nan, rows), len(rows) // size
    ):
        kept.partial_fit(batch)
        stored = store(stored.partial_fit(batch))
    assert stored.n_samples_seen_ == len(rows)
    assert stored.score(new) > kept.score(new) - 0.02


def test_a_stored_warm_up_remembers_a_flag_and_an_unseen_column():
    rows = np.c_[
        naive.blobs(sizes=(600, 600))[0], np.arange(1200) % 400 == 7, np.arange(1200) % 7 + 1e3
    ]
    model = GaussianMixture(2, random_state=0)
    for batch in np.split(np.where(np.arange(1200)[:, None] < [0, 0, 0, 90], np.nan, rows), 40):
        model = through_pickle(model.partial_fit(batch))
    assert_allclose(model.means_[:, 3], 1003, atol=0.5)
    assert model.covariances_[:, 2, 2].min() > rows[:, 2].var() / 2
