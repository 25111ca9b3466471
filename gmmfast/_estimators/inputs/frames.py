"""Frames and series in memory, of any library that narwhals knows."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import _get_feature_names, validate_data


def is_frame(X: Any) -> bool:
    """In memory."""
    return nw.dependencies.is_into_dataframe(X)


def _column(series: nw.Series[Any]) -> np.ndarray:
    """As numbers, with NaN for what is missing."""
    if series.dtype.is_numeric() and series.implementation.is_polars():
        return series.cast(nw.Float64).to_numpy()
    if series.dtype.is_float() or series.dtype.is_integer():
        return series.to_numpy()  # Arrow would refuse to cast a large integer
    floats, is_present = np.full(len(series), np.nan), ~series.is_null().to_numpy()
    values = series.drop_nulls().to_numpy()
    fault = f"Column {series.name!r} has dtype {series.dtype}"
    if series.dtype.is_temporal() or values.dtype.kind in "mM":
        raise ValueError(f"{fault}. Convert dates and durations to numbers first, or drop them.")
    try:
        floats[is_present] = values.astype(
            float, casting="safe" if values.dtype.kind == "c" else "unsafe"
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{fault}, and values that are not real numbers: {error}") from error
    return floats


def numbers(X: Any) -> np.ndarray:
    """A frame's, (n, d), with NaN for what is missing. It is float32 only if every column is."""
    if nw.dependencies.is_pandas_dataframe(X):
        kinds = set(X.dtypes)
        if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
            # narwhals takes 0.1 ms a column, and refuses repeated names.
            return X.to_numpy(None if len(kinds) == 1 else np.float64)
    frame = nw.from_native(X, eager_only=True)
    wanted = np.float32 if set(frame.schema.dtypes()) == {nw.Float32()} else np.float64
    values = np.empty(frame.shape, wanted, "F")
    for j, series in enumerate(frame.iter_columns()):
        values[:, j] = _column(series)
    return values


def as_array(values: Any) -> Any:
    """The numbers of a frame or a series. Anything else stays as it is."""
    if nw.dependencies.is_into_series(values):
        return numbers(nw.from_native(values, series_only=True).to_frame().to_native())[:, 0]
    return numbers(values) if is_frame(values) else values


class _Interchange:
    """Before 1.9, scikit-learn reads names only by this protocol, which polars has dropped."""

    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self.shape, self.column_names = frame.shape, lambda: frame.columns

    def __dataframe__(self) -> "_Interchange":
        return self

    def __len__(self) -> int:
        return self.shape[0]


def check_names(estimator: Any, X: Any, reset: bool) -> None:
    """A frame's column names and their number against the estimator's; or record them."""
    if not nw.dependencies.is_pandas_dataframe(X) and _get_feature_names(X) is None:
        X = _Interchange(nw.from_native(X, eager_only=True))
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if nw.dependencies.is_pandas_dataframe(X) and X.columns.dtype.kind in "iu":
        positions = np.arange(X.shape[1])  # scikit-learn takes no note of integer names
        if not reset:
            check_order(X, getattr(estimator, "column_labels_", positions), "This frame")
        elif (X.columns != positions).any():
            estimator.column_labels_ = X.columns.to_numpy(np.int64)


def _labels(values: Any) -> list[Any] | None:
    """A frame's columns, a series' index or a mapping's keys."""
    if isinstance(values, Mapping):
        return list(values)
    if nw.dependencies.is_pandas_like_series(values):
        return list(values.index)
    frame = getattr(values, "_meta", values)  # Dask's stand-in
    return nw.from_native(frame, eager_only=True).columns if is_frame(frame) else None


def check_order(values: Any, names: Any, what: str) -> None:
    """Refuse a frame or series that has the columns of X in another order."""
    if (
        names is not None
        and (own := _labels(values))
        and set(own) == set(names)
        and own != list(names)
    ):
        raise ValueError(f"{what} has the columns of X in another order: {own}.")


def values_for(columns: Sequence[str | int], values: Any, are_names: bool) -> Any:
    """One for each column: by label where they have labels, and otherwise in their order."""
    labels = _labels(values)
    if isinstance(values, Mapping):
        values = list(values.values())
    elif is_frame(values):
        if len(frame := nw.from_native(values, eager_only=True)) != 1:
            raise ValueError(f"values must be one row, not {len(frame)}.")
        values = list(frame.row(0))
    if labels is None:
        return np.atleast_1d(values)
    # Integer labels are known to be positions only if they are just these, or count from zero.
    are_keys = are_names or len(labels) == len(columns) or labels == [*range(len(labels))]
    if are_keys and set(columns) <= set(labels):
        return [list(values)[labels.index(column)] for column in columns]
    if isinstance(columns[0], str) and any(isinstance(label, str) for label in labels):
        raise ValueError(f"values has the labels {labels}, which do not cover {list(columns)}.")
    return list(values)


def shaped_like(X: Any, values: np.ndarray) -> Any:
    """An (n, d) result as a frame with the labels of X, if X is a frame."""
    if nw.dependencies.is_pandas_like_dataframe(X):  # narwhals would lose a subclass
        return X._constructor(values, index=X.index, columns=X.columns).__finalize__(X)
    if not is_frame(X):
        return values
    frame = nw.from_native(X, eager_only=True)
    columns = dict(zip(frame.columns, values.T, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()
