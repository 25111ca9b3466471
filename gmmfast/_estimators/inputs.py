"""From whatever the user passes to a checked data source, without loading or copying it."""

from typing import Any

import numpy as np
from sklearn.utils.validation import _check_sample_weight, check_array, validate_data

from .._engine.data.sources import Rows, Source


def library_of(X: Any) -> str:
    return type(X).__module__.partition(".")[0]


def _unmasked(X: Any) -> np.ndarray:
    return np.where(np.ma.getmaskarray(X), np.nan, np.ma.getdata(X))


def _checked(estimator: Any, X: Any, reset: bool, min_rows: int) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = _unmasked(X)
    elif library_of(X) == "pandas" and X.ndim == 2 and any(t == "O" for t in X.dtypes):
        X = X.where(X.notna(), np.nan)  # pandas.NA among objects does not convert to a float
    X = validate_data(
        estimator, X, reset=reset, ensure_all_finite=False, ensure_min_samples=min_rows
    )
    if X.dtype.kind in "mM":
        raise ValueError(f"X has dtype {X.dtype}. Convert dates and durations to numbers first.")
    return X.astype(np.float64) if X.dtype == object else X


def _check_lazily(estimator: Any, X: Any, reset: bool) -> None:
    """Check shape, dtype and column names on a stand-in: scikit-learn would load all of X."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, got {X.ndim}D. Use one column for one feature.")
    if hasattr(X, "columns"):
        _checked(estimator, X._meta, reset, 0)
    elif np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes().")
    else:
        _checked(estimator, np.zeros((1, X.shape[1]), X.dtype), reset, 0)
        if X.shape[0] == 0:
            raise ValueError(f"Found array with 0 sample(s) (shape={X.shape}).")


def _labels(labels: Any, n_components: int) -> Any:
    if library_of(labels) == "dask":
        labels = labels.compute()  # one integer a row, and every one must be checked
    labels = check_array(labels, ensure_2d=False, input_name="init_labels")
    if labels.ndim != 1 or not np.isin(labels, np.arange(n_components)).all():
        raise ValueError(f"init_labels must be a vector of integers from 0 to {n_components - 1}.")
    return np.ascontiguousarray(labels, np.int64)


def _dask_array(X: Any) -> Any:
    if library_of(X) != "dask":
        return X
    if not hasattr(X, "to_dask_array"):
        return X.map_blocks(_unmasked) if np.ma.isMaskedArray(X._meta) else X
    dtypes = list(X.dtypes) if X.ndim == 2 else [X.dtype]
    dtype = np.float32 if all(t == np.float32 for t in dtypes) else np.float64
    return X.astype(dtype).to_dask_array()


def as_source(
    estimator: Any, X: Any, sample_weight: Any = None, labels: Any = None, *,
    reset: bool = False, min_rows: int = 1,
) -> Source:  # fmt: skip
    """Check X against the estimator, or with `reset` record its columns there."""
    library = library_of(X)
    if library in ("dask", "zarr", "h5py"):
        _check_lazily(estimator, X, reset)
    else:
        X = _checked(estimator, X, reset, min_rows)
    names = getattr(estimator, "feature_names_in_", None)
    if labels is not None:
        labels = _labels(labels, estimator.n_components)
    if library == "dask":
        from .._engine.data.dask_source import DaskRows

        return DaskRows(_dask_array(X), _dask_array(sample_weight), labels, names)
    if labels is not None and len(labels) != X.shape[0]:
        raise ValueError(f"init_labels has {len(labels)} entries, but X has {X.shape[0]} rows.")
    if sample_weight is not None:
        sample_weight = _check_sample_weight(
            sample_weight, X, dtype=np.float64, ensure_non_negative=True
        )
    return Rows(X, sample_weight, labels, names)


def shaped_like(X: Any, values: Any) -> Any:
    """An (n, d) result as a frame with X's labels, if X is a frame."""
    if not hasattr(X, "columns"):
        return values
    library = library_of(X)
    if library == "pandas":
        return type(X)(values, index=X.index, columns=X.columns)
    if library == "dask":
        from dask.dataframe import from_dask_array

        return from_dask_array(values, columns=list(X.columns), index=X.index)
    return type(X)(values, schema=X.columns, orient="row") if library == "polars" else values


def column_positions(estimator: Any, columns: Any) -> np.ndarray:
    """Distinct positions, from one or several positions or feature names."""
    d, names = np.shape(estimator.means_)[1], list(getattr(estimator, "feature_names_in_", []))
    positions = []
    for column in [columns] if np.ndim(columns) == 0 else columns:
        if isinstance(column, str) and column in names:
            positions.append(names.index(column))
        elif np.asarray(column).dtype.kind in "iu" and -d <= column < d:
            positions.append(column % d)
        else:
            known = f" or one of {names}" if names else ""
            raise ValueError(f"Unknown column {column!r}: give a position below {d}{known}.")
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"columns must name at least one column, and each once; got {columns!r}.")
    return np.array(positions)
