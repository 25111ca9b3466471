"""fit_many against a loop of plain fits."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gmmfast import GaussianMixture, fit_many
from gmmfast._kernels import threads


def sets(m, d=1, gap=4.0, gaps=0.0):
    rng = np.random.default_rng([m, d])
    sizes = rng.integers(20, 150, (m, 2))
    found = [
        naive.blobs(i, size, d, gap)[0] * 10.0 ** rng.integers(-3, 4)
        for i, size in enumerate(sizes)
    ]
    return [np.where(rng.random(X.shape) < gaps * (i % 2), np.nan, X) for i, X in enumerate(found)]


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "EVI", "VVE"])
@pytest.mark.parametrize(("d", "gaps", "weighted"), [(1, 0, False), (3, 0, True), (3, 0.1, False)])
def test_each_set_gets_its_plain_fit(kind, d, gaps, weighted):
    data, rng = sets(6, d, gaps=gaps), np.random.default_rng(0)
    weights = [
        rng.random(len(X)) * (1 + 3 * (i % 2)) if weighted else None for i, X in enumerate(data)
    ]
    result = fit_many(
        data, covariance_type=kind, sample_weight=weights if weighted else None, random_state=0
    )
    assert (result.status_ == "converged").all() and (np.diff(result.means_[..., 0]) > 0).all()
    for i, (X, w, labels) in enumerate(zip(data, weights, result.predict(data), strict=True)):
        got = result[i]
        want = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X, None, w)
        naive.assert_same_mixture(
            naive.parameters(got), naive.parameters(want), 1e-3, any_order=True
        )
        assert_array_equal(got.covariances_, result.covariances_[i])
        assert_array_equal(labels, got.predict(X))
        assert_allclose(result.criteria_[i], got.bic(X, w))
        assert_allclose(result.log_likelihoods_[i], got.score(X, None, w) * got.n_samples_seen_)


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_each_set_gets_its_own_number_of_components(criterion):
    data = [naive.blobs(k, [80] * k, 2, 9.0)[0] for k in (3, 1, 2)]
    result = fit_many(data, [3, 1, 2], criterion=criterion, random_state=0)
    assert result.sizes_.tolist() == [1, 2, 3] and result.means_.shape == (3, 3, 2)
    plain = [[GaussianMixture(k, random_state=0).fit(X) for k in (1, 2, 3)] for X in data]
    want = [
        [getattr(model, criterion)(X) for model in row] for X, row in zip(data, plain, strict=True)
    ]
    assert_allclose(result.criteria_, want)
    if criterion == "aic":  # it may take a spare component, but only one that lowers it
        chosen, true = (
            np.choose(k - 1, np.transpose(want)) for k in (result.n_components_, np.r_[3, 1, 2])
        )
        assert (result.n_components_ >= [3, 1, 2]).all() and (chosen <= true).all()
    else:
        assert result.n_components_.tolist() == [3, 1, 2]
    for i, (X, size) in enumerate(zip(data, result.n_components_, strict=True)):
        assert_allclose(result.criteria_[i, size - 1], getattr(result[i], criterion)(X))
        assert_allclose(result.weights_[i, :size].sum(), 1)
        assert np.isnan(result.means_[i, size:]).all() and not result.weights_[i, size:].any()


def test_every_form_gives_the_same_answer():
    X = np.array([naive.blobs(seed, (30, 20), 1, 5.0)[0][:, 0] for seed in range(4)])
    X[1, 40:] = np.nan
    want = fit_many(X, random_state=0)
    frame = pd.DataFrame({"x": X.T.ravel(), "name": list("abcd") * 50})
    ragged = [row[~np.isnan(row)] for row in X]
    for form in X[..., None], X.tolist(), ragged, pd.DataFrame(X), np.ma.masked_invalid(X):
        assert_array_equal(fit_many(form, random_state=0).means_, want.means_)
    grouped = pickle.loads(pickle.dumps(fit_many(frame[["x"]], groups=frame.name, random_state=0)))
    assert_array_equal(grouped.means_, want.means_)
    assert grouped.groups_.tolist() == list("abcd")
    assert_array_equal(grouped.predict(frame.x, frame.name), want.predict(X).T.ravel())
    assert grouped.predict([-9.0, 99], ["c", "c"]).shape == (2,)


def test_weights_are_repeats():
    X, times = np.array([X[:40, 0] for X in sets(3)]), np.arange(40) % 3
    got = fit_many(X, sample_weight=times, random_state=0)
    assert_allclose(got.criteria_, fit_many(X.repeat(times, 1), random_state=0).criteria_, 1e-6)


def test_a_bad_set_gets_a_status_and_spoils_no_other():
    good = sets(1)[0][:, 0]
    data = [[], [np.nan] * 9, good, [7.0] * 50, [1.0], [1.0, 2, 4], good * 1e200, good]
    result = fit_many(data, random_state=0)
    expected = "empty, empty, converged, constant, too small, too small, failed, converged"
    assert ", ".join(result.status_) == expected and "2 converged" in repr(result)
    assert_array_equal(result.means_[[2, 7]], fit_many([good] * 2, random_state=0).means_)
    assert [set(labels) for labels in result.predict(data)][2:5] == [{0, 1}, {-1}, {-1}]
    with pytest.raises(ValueError, match="'constant'"):
        result[3]
    assert fit_many([good], max_iter=1).status_ == ["not converged"]


@pytest.mark.parametrize("kind", ["full", "tied", "VEV"])
def test_neither_threads_nor_other_sets_change_an_answer(kind, monkeypatch):
    data = sets(40, 2, gap=2.0, gaps=0.1)
    alone = [fit_many([X], [1, 2, 3], covariance_type=kind, random_state=0) for X in data]
    for workers in 1, 2, 5:
        monkeypatch.setattr(threads, "available", lambda count=workers: count)
        result = fit_many(data, [1, 2, 3], covariance_type=kind, random_state=0)
        assert_array_equal(result.criteria_, [each.criteria_[0] for each in alone])
        assert_array_equal(result.covariances_, [each.covariances_[0] for each in alone])


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("shape", {"datasets": np.ones(5)}),
        ("at least one set", {"datasets": []}),
        ("numbers of columns", {"datasets": [np.ones((5, 2)), np.ones((5, 3))]}),
        ("Set 1 contains infinity", {"datasets": [[1, 2], [3, np.inf]]}),
        ("groups has shape", {"groups": [1, 2]}),
        ("sample_weight has shape", {"sample_weight": np.ones(4)}),
        ("not negative", {"sample_weight": -np.ones((3, 9))}),
        ("n_components", {"n_components": 0}),
        ("criterion", {"criterion": "best"}),
        ("covariance_type", {"covariance_type": "round"}),
    ],
)
def test_bad_arguments(message, arguments):
    with pytest.raises(ValueError, match=message):
        fit_many(**{"datasets": np.arange(27.0).reshape(3, 9)} | arguments)


def test_predict_refuses_other_sets():
    X = np.arange(27.0).reshape(3, 9)
    with pytest.raises(ValueError, match="Expected 3 sets"):
        fit_many(X).predict(X[:2])
    with pytest.raises(ValueError, match="group 5"):
        fit_many(X[0], groups=np.zeros(9, int)).predict([1.0], [5])


def test_column_names_are_kept_and_checked():
    frame, groups = pd.DataFrame(naive.blobs()[0]).add_prefix("x"), np.arange(600) % 2
    result, reordered = fit_many(frame, groups=groups), frame.iloc[:, ::-1]
    assert result[1].feature_names_in_.tolist() == list(frame)
    assert (result.predict(frame, groups)[1::2] == result[1].predict(frame[1::2])).all()
    with pytest.raises(ValueError, match="feature names"):
        result.predict(reordered, groups)
    with pytest.raises(ValueError, match="feature names"):
        fit_many([frame, reordered])


@pytest.mark.parametrize(
    "groups",
    [
        ["a", np.nan],
        ["a", None],
        [1, "1"],
        np.array([1, np.nan]),
        np.ma.masked_equal([1, 2], 2),
        pd.to_datetime(["2020-01-01", None]),
        pd.Series(["a", None], dtype="string"),
    ],
)
def test_every_row_needs_a_group(groups):
    with pytest.raises(ValueError, match="must name every row"):
        fit_many([1.0, 2.0], groups=groups)


@pytest.mark.parametrize("form", [iter, pd.Series, lambda sets: dict(enumerate(sets)).values()])
def test_any_sequence_of_sets(form):
    first, missing, last = fit_many(form([[1, 2, 6], [], [4, 8]]), 1)
    assert missing is None
    assert_allclose([first.means_.item(), last.means_.item()], [3, 6])
