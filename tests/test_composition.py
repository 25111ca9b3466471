"""The table in docs/options.md: each pair works, or is refused by name."""

import copy
import inspect
import itertools
import re
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture, Prior
from gmmfast._data import sources
from gmmfast._kernels import threads

RNG, (X, TRUTH) = np.random.default_rng(0), naive.blobs(gap=6.0)
X[:30], TRUTH[:30] = RNG.uniform(-7, 12, (30, 2)), -1
SETTINGS = {
    "noise": "uniform",
    "prior": Prior(shrinkage=30, scale=[[9, 0], [0, 9]]),
    "fixed": {"means": {1: [6.5, 0]}, "weights": {0: 0.45}},
}
PER_ROW = {
    "labels": np.where(np.arange(600) % 9 == 0, np.where(np.arange(600) % 4, TRUTH, 2), -1),
    "error_covariances": RNG.uniform(0, 0.6, X.shape),
}
OPTIONS = [*SETTINGS, *PER_ROW]
PLAIN_STEPS = {"tol": 1e-9, "random_state": 0}


def fitted(options, rows=X, like=lambda values: values, given=None, **settings):
    settings = {k: v for k, v in SETTINGS.items() if k in options} | PLAIN_STEPS | settings
    per_row = {k: like(v) for k, v in PER_ROW.items() if k in options}
    return GaussianMixture(3, **settings).fit(rows, **per_row, **given or {})


def assert_same(a, b, tol=1e-6):
    naive.assert_same_mixture(naive.parameters(a), naive.parameters(b), tol, any_order=True)
    assert_allclose(getattr(a, "noise_weight_", 0), getattr(b, "noise_weight_", 0), atol=tol)


def errors_of(option, like=lambda values: values):
    return {option: like(PER_ROW[option])} if option == "error_covariances" else {}


def with_weights(option, _):
    counts, start = np.arange(600) % 3, {"init_labels": TRUTH.clip(min=0)}
    repeated = {k: np.repeat(v, counts, 0) for k, v in start.items()}
    want = fitted([option], np.repeat(X, counts, 0), lambda v: np.repeat(v, counts, 0), repeated)
    assert_same(fitted([option], given=start | {"sample_weight": counts}), want)


def with_gaps(option, _):
    rows = np.where(np.arange(1200).reshape(-1, 2) % 23 == 22, np.nan, X)
    assert_same(model := fitted([option], rows), fitted([option]), 0.3)
    assert np.isfinite(model.impute(rows, **errors_of(option))).all()


def with_float32(option, _):
    model = fitted([option], X.astype("f4"))
    assert_same(model, fitted([option]), 1e-4)
    assert (
        model.means_.dtype == model.predict_proba(X.astype("f4"), **errors_of(option)).dtype == "f4"
    )


def with_defaults(option, _):
    assert_same(model := fitted([option], tol="auto"), fitted([option]), 0.02)
    assert (np.diff(model.lower_bounds_) >= 0).all()


def with_select(option, _):
    given = {option: (SETTINGS | PER_ROW)[option]}
    assert_same(gmmfast.select(X, 3, "full", random_state=0, **given).best_, fitted([option]), 0.02)


def with_files(option, folder):
    np.save(folder / "x.npy", X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "_BLOCK_ELEMENTS", 1)
        model = fitted([option], np.load(folder / "x.npy", mmap_mode="r"))
    assert_same(model, fitted([option]))


def with_dask(option, _):
    def lazy(values):
        return da.from_array(values, 250)

    want, rows = fitted([option], tol=1e-3), da.from_array(X, (350, 1))
    assert_same(model := fitted([option], rows, lazy, tol=1e-3), want)
    scores = model.score_samples(rows, **errors_of(option, lazy)).compute()
    assert_allclose(scores, want.score_samples(X, **errors_of(option)))


def with_saving(option, folder):
    (model := fitted([option])).save(folder / "model.npz")
    loaded = gmmfast.load(folder / "model.npz")
    assert loaded.get_params() == model.get_params() == clone(loaded).get_params()
    assert loaded.bic(X) == model.bic(X)


def with_adapt(option, _):
    model = fitted([option])
    counts = model.predict_proba(X, **errors_of(option)).sum(0)[:3]
    assert_allclose(model.statistics(X, TRUTH, **errors_of(option)).counts.sum(0), counts)
    assert_same(
        model.adapt(X, 1e12, ["weights", "means", "covariances"], **errors_of(option)), model
    )


def with_bootstrap(option, _):
    model, given = fitted([option]), {option: PER_ROW[option]} if option in PER_ROW else {}
    result = model.bootstrap(X, 200, **given)
    counts = np.random.default_rng(
        np.random.RandomState(model.random_state).randint(2**31, size=4)
    ).multinomial(len(X), np.full(len(X), 1 / len(X)))
    if option in (
        "fixed",
        *PER_ROW,
    ):  # noise and the prior would take their defaults from the resample
        alone = copy.deepcopy(model).set_params(warm_start=True, tol=1e-12, max_iter=9999)
        assert_allclose(
            alone.fit(X, sample_weight=counts, **given).means_, result.draws["means"][0], atol=1e-3
        )
    assert (
        np.abs(np.median(result.draws["means"], 0) - model.means_)
        <= result.standard_errors["means"] / 2
    ).all()
    assert (result.standard_errors["means"] == 0).sum() == 2 * (option == "fixed")
    assert ("noise_weight" in result.draws) == (option == "noise")


def with_reading(option, _):
    model, errors = fitted([option]), errors_of(option)
    assert_allclose(model.sorted(1).summary(X, **errors).criteria["bic"], model.bic(X, **errors))
    assert model.merge(X, 2, **errors).max() == 1


def with_ratio(option, _):
    gmmfast.likelihood_ratio_test(X, 3, **{option: (SETTINGS | PER_ROW)[option]})


def split(option):
    return ({option: source[option]} if option in source else {} for source in (SETTINGS, PER_ROW))


def with_fit_many(option, _):
    gmmfast.fit_many([X], 3, **{option: (SETTINGS | PER_ROW)[option]})


def with_partial_fit(option, _):
    settings, given = split(option)
    GaussianMixture(3, **settings).partial_fit(X, **given)


def with_bayes(option, _):
    settings, given = split(option)
    BayesianGaussianMixture(n_components=3, **settings).fit(X, **given)


def with_student(option, _):
    settings, given = split(option)
    gmmfast.StudentMixture(3, **settings).fit(X, **given)


def with_hooks(option, _):
    class Hooked(GaussianMixture):
        def _m_step(self, *arguments, **more):
            super()._m_step(*arguments, **more)

    settings, given = split(option)
    Hooked(3, **settings).fit(X, **given)


def with_sklearn(option, _):
    assert_allclose((model := fitted([option])).to_sklearn().score(X), model.score(X))


def with_each_other(option, _):
    """Each of the pair still has its effect."""
    for other in set(OPTIONS) - {option}:
        both, alone = (
            naive.parameters(fitted(names, tol="auto")) for names in ([option, other], [other])
        )
        assert not np.allclose(np.sort(both[2], None), np.sort(alone[2], None), 0.01)


CHECKS = {
    "each other": with_each_other,
    "`sample_weight`": with_weights,
    "gaps": with_gaps,
    "float32": with_float32,
    "the automatic start and acceleration": with_defaults,
    "`select`": with_select,
    "files": with_files,
    "Dask": with_dask,
    "`save` and `load`": with_saving,
    "`adapt` and `statistics`": with_adapt,
    "`summary`, `sorted` and `merge`": with_reading,
    "`bootstrap`": with_bootstrap,
    "`to_sklearn`": with_sklearn,
    "`likelihood_ratio_test`": with_ratio,
    "`fit_many`": with_fit_many,
    "`partial_fit`": with_partial_fit,
    "`BayesianGaussianMixture`": with_bayes,
    "`StudentMixture`": with_student,
    "a subclass that overrides scikit-learn's steps": with_hooks,
}
TAKES_ARGUMENTS = {
    with_ratio: [gmmfast.likelihood_ratio_test],
    with_fit_many: [gmmfast.fit_many],
    with_partial_fit: [GaussianMixture, GaussianMixture.partial_fit],
    with_student: [gmmfast.StudentMixture, gmmfast.StudentMixture.fit],
    with_bayes: [BayesianGaussianMixture, BayesianGaussianMixture.fit],
}
PAGE = (Path(__file__).parent.parent / "docs/options.md").read_text()
HEAD, *TABLE = (
    line.strip("| ").split(" | ")
    for line in re.findall(r"^\| .*", PAGE.split("## What composes")[1], re.M)
)


def test_the_table_is_whole():
    assert HEAD[1:] == [f"`{option}`" for option in OPTIONS] and [row[0] for row in TABLE] == list(
        CHECKS
    )


@pytest.mark.parametrize(
    ("row", "column"), list(itertools.product(TABLE, range(5))), ids=lambda v: str(v)[:22]
)
def test_a_cell(row, column, tmp_path):
    check, option = CHECKS[row[0]], OPTIONS[column]
    if row[1 + column] == "yes":
        check(option, tmp_path)
    elif row[1 + column] == "no such argument":
        for function in TAKES_ARGUMENTS[check]:
            parameters = inspect.signature(function).parameters
            assert option not in parameters
            assert not any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    else:
        assert row[1 + column] == "refused"
        with pytest.raises(ValueError, match=f"not support .*{option}"):
            check(option, tmp_path)


@pytest.mark.stops_early
@pytest.mark.parametrize("options", [OPTIONS, ["noise"]])
def test_any_number_of_threads_gives_the_same_bits(options, monkeypatch):
    def tiled(values):
        return np.concatenate([values] * 30)

    fits = []
    for workers in 1, 37:
        monkeypatch.setattr(threads, "available", lambda count=workers: count)
        fits.append(fitted(options, tiled(X), tiled, max_iter=25, tol="auto").covariances_)
    assert_array_equal(*fits)


def test_a_shuffled_dask_frame_keeps_its_rows_together():
    columns = np.c_[X, PER_ROW["error_covariances"], PER_ROW["labels"]]
    frame = dd.from_pandas(pd.DataFrame(columns, columns=[*"abcde"]), 3).shuffle("a")
    given = {"error_covariances": frame[["c", "d"]], "labels": frame["e"]}
    model = GaussianMixture(3, random_state=0).fit(frame[["a", "b"]], **given)
    assert_same(model, fitted(list(PER_ROW)), 0.02)
    with pytest.raises(ValueError, match="Dask frame do not support error_covariances"):
        model.predict(frame[["a", "b"]], error_covariances=frame[["c", "d"]])
