"""Frames of each library, and things that hold arrays."""

import datetime
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import h5py
import naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import gmmfast
from gmmfast import GaussianMixture

X = np.round(4 * naive.blobs(d=3, gap=5.0)[0])
GAPPY = np.where((np.arange(600) % 7 == 3)[:, None] & [False, True, False], np.nan, X)
COLUMNS = dict(zip("abc", X.T, strict=True))
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]


def as_dask(columns):
    return dd.from_pandas(pd.DataFrame(columns), 3)


def fitted(rows):
    return GaussianMixture(3, random_state=0).fit(rows)


DAYS = [datetime.datetime(2020, 1, 1) + datetime.timedelta(i) for i in range(600)]


@pytest.mark.parametrize("make", [*LIBRARIES, as_dask])
@pytest.mark.parametrize(
    "values",
    [DAYS, [day.date() for day in DAYS], [day - DAYS[0] for day in DAYS], ["low", "high"] * 300],
    ids=["times", "dates", "durations", "words"],
)
def test_a_column_that_is_no_number_is_named(make, values):
    frame = make(COLUMNS | {"c": values})
    calls = [fitted, lambda rows: fitted(make(COLUMNS)).score(rows)]
    calls += [lambda rows: gmmfast.fit_many([rows])] * (make is not as_dask)
    for call in calls:
        with pytest.raises(ValueError, match="Column 'c' has dtype"):
            call(frame)


@pytest.mark.parametrize(
    "values", [pd.Categorical(DAYS), X[:, 0] * 1j, pd.period_range("2020", periods=600)]
)
def test_so_are_pandas_own_kinds(values):
    with pytest.raises(ValueError, match="Column 'c' has dtype"):
        fitted(pd.DataFrame(COLUMNS | {"c": values}))


INTEGERS = [None if np.isnan(value) else int(value) for value in GAPPY[:, 1]]
DECIMALS = [None if value is None else Decimal(value) for value in INTEGERS]
WITH_NULLS = {
    "pandas decimal": (pd.DataFrame, pd.array(DECIMALS, pd.ArrowDtype(pa.decimal128(9, 2)))),
    "pandas categorical": (pd.DataFrame, pd.Categorical(INTEGERS)),
    "pandas nullable categorical": (pd.DataFrame, pd.Categorical(pd.array(INTEGERS, "Int8"))),
    "pandas objects": (pd.DataFrame, np.array([pd.NA if v is None else v for v in DECIMALS])),
    "pandas sparse": (pd.DataFrame, pd.arrays.SparseArray(GAPPY[:, 1])),
    "dask decimal": (as_dask, pd.array(DECIMALS, pd.ArrowDtype(pa.decimal128(9, 2)))),
    "dask categorical": (as_dask, pd.Categorical(INTEGERS)),
    "polars decimal": (pl.DataFrame, pl.Series(DECIMALS)),
    "polars small integers": (pl.DataFrame, pl.Series(INTEGERS, dtype=pl.Int8)),
    "polars categorical": (pl.DataFrame, pl.Series(INTEGERS).cast(pl.String).cast(pl.Categorical)),
    "arrow decimal": (pa.table, pa.array(DECIMALS)),
    "arrow dictionary": (pa.table, pa.array(INTEGERS).dictionary_encode()),
}


@pytest.mark.parametrize("case", WITH_NULLS)
def test_a_null_is_a_gap(case):
    make, values = WITH_NULLS[case]
    frame, start = make(COLUMNS | {"b": values}), {"means_init": X[:2], "tol": 1e-3}
    model, want = (GaussianMixture(2, **start).fit(rows) for rows in (frame, GAPPY))
    assert_allclose(model.means_, want.means_, 1e-9)
    filled = model.impute(frame)
    assert type(filled) is type(frame)
    assert_allclose(np.asarray(filled["b"]), want.impute(GAPPY)[:, 1], 1e-8, 1e-8)


@pytest.mark.parametrize("make", LIBRARIES)
def test_names_are_kept_and_checked(make):
    model = fitted(make(COLUMNS))
    assert model.feature_names_in_.tolist() == [*"abc"]
    assert_allclose(model.means_, fitted(X).means_)
    reordered = make({name: COLUMNS[name] for name in "bac"})
    with pytest.raises(ValueError, match="same order"):
        model.score(reordered)
    with pytest.raises(ValueError, match="another order"):
        model.score(make(COLUMNS), error_covariances=reordered)


def test_condition_reads_labels():
    frame = pd.DataFrame(COLUMNS)
    model, row = fitted(frame), frame.iloc[5]
    want = model.condition(["a", "b"], X[5, :2]).means_
    forms = row, row[["b", "a"]], dict(row[::-1]), pl.DataFrame(COLUMNS)[5], pd.Series(X[5, :2])
    for values in forms:
        assert_array_equal(model.condition(["a", "b"], values).means_, want)
        assert_array_equal(model.condition([0, 1], values).means_, want)
    with pytest.raises(ValueError, match="do not cover"):
        model.condition(["a", "b"], row[["a", "c"]])


def test_integer_labels_are_not_taken_for_positions():
    frame = pd.DataFrame(X, columns=[1, 2, 3])
    by_name, by_position = (
        fitted(frame).condition([1], frame.iloc[0]),
        fitted(X).condition(0, X[0, 0]),
    )
    assert_allclose(by_name.means_, by_position.means_)


@pytest.mark.parametrize("make", LIBRARIES)
def test_large_integers_and_flags(make):
    columns = {"t": 17 * 10**17 + 10**9 * np.arange(600), "flag": X[:, 0] > 5, "x": X[:, 1]}
    assert_allclose(
        fitted(make(columns)).means_, fitted(np.column_stack([*columns.values()])).means_
    )


def test_series_as_weights_and_groups():
    counts, lazy = np.arange(600) % 3, as_dask(COLUMNS)
    for weights in pd.Series(counts, dtype="Int64"), pl.Series(counts):
        model = GaussianMixture().fit(lazy, sample_weight=weights)
        assert_allclose(model.means_[0], np.average(X, 0, counts))
    with pytest.raises(ValueError, match="Convert dates"):
        GaussianMixture().fit(X, sample_weight=pd.Series(DAYS))
    with pytest.raises(ValueError, match="groups cannot be a Dask series"):
        model.statistics(lazy, lazy["a"])
    with pytest.raises(ValueError, match="fit_many does not support Dask"):
        gmmfast.fit_many(lazy, groups=counts)


def test_impute_keeps_a_subclass_and_any_labels():
    class Table(pd.DataFrame):
        _constructor = property(lambda self: Table)

    frame = Table(GAPPY, np.arange(600)[::-1], pd.MultiIndex.from_product([["x"], [1, 2, 3]]))
    frame = frame.astype({("x", 1): int})
    filled = fitted(frame).impute(frame)
    assert type(filled) is Table and filled[frame.notna()].equals(frame.astype(float))


def test_xarray_on_dask_is_not_loaded():
    array = xr.DataArray(da.from_array(X, (200, 3)))
    model = GaussianMixture(3, random_state=0).fit(array, sample_weight=1 + 0 * array[:, 0])
    labels = model.predict(array)
    assert isinstance(labels, da.Array)
    assert_array_equal(labels, model.predict(array.compute()))


def test_rectilinear_chunks(tmp_path):
    if "rectilinear_chunks" not in zarr.config.get("array"):
        pytest.skip("this Zarr has none")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        store = zarr.create_array(tmp_path, shape=X.shape, dtype=X.dtype, chunks=[[100, 500], [3]])
        store[:] = X
        assert_allclose(fitted(store).means_, fitted(X).means_)


def test_a_container_says_what_to_pass(tmp_path):
    file, group = h5py.File(tmp_path / "x.h5", "w"), zarr.open_group(tmp_path / "x.zarr")
    file["rows"], group["rows"] = X, X
    for holder in file, group, xr.Dataset({"rows": (("i", "j"), X)}), {"rows": X}:
        with pytest.raises(TypeError, match=r"holds \['rows'\]. Pass one 2-D array"):
            fitted(holder)
    for call in fitted, gmmfast.select, gmmfast.fit_many:
        with pytest.raises(TypeError, match=r"LazyFrame.*X.collect\(\)"):
            call(pl.LazyFrame(COLUMNS))
