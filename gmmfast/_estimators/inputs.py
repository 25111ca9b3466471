"""From whatever the user passes to a checked data source, without loading or copying it."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import _check_sample_weight, check_array, validate_data

from .._data.errors import check_errors
from .._data.sources import ERRORS, INIT_LABELS, LABELS, NO_EXTRAS, Rows, Source
from .._kernels import threads

_UNNAMED = "groups must name every row, with no missing value, and with names of one type."


def library_of(X: Any) -> str:
    return type(X).__module__.partition(".")[0]


def _unmasked(X: Any) -> np.ndarray:
    return np.where(np.ma.getmaskarray(X), np.nan, np.ma.getdata(X))


def as_floats(values: Any) -> np.ndarray:
    """Of any shape, contiguous, and with NaN for what is missing."""
    values = _unmasked(values) if np.ma.isMaskedArray(values) else values
    if type(values) is np.ndarray and values.dtype.kind in "fiub":  # check_array takes 30 µs a set
        return np.require(values, np.float64, ["C", "A"])
    options = {
        "ensure_2d": False,
        "allow_nd": True,
        "ensure_min_samples": 0,
        "ensure_min_features": 0,
    }
    return check_array(values, dtype=np.float64, order="C", ensure_all_finite=False, **options)


def _checked(estimator: Any, X: Any, reset: bool, min_rows: int) -> np.ndarray:
    state = vars(estimator)
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in "fd" and X.size > 0
    if is_plain and len(X) >= min_rows and "feature_names_in_" not in state:
        # scikit-learn would pass it, and take as long as all the rest of a small call.
        if reset:
            state["n_features_in_"] = X.shape[1]
        if state.get("n_features_in_") == X.shape[1]:
            return X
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


def _labels(labels: Any, name: str, lowest: int, n_components: int) -> np.ndarray:
    if library_of(labels) == "dask":
        labels = labels.compute()  # one integer a row, and every one must be checked
    labels, wanted = (
        np.asarray(labels),
        f"{name} must be a vector of integers from {lowest} to {n_components - 1}",
    )
    if labels.ndim != 1:
        raise ValueError(f"{wanted}, not of shape {labels.shape}.")
    allowed = range(lowest, n_components)
    is_allowed = (
        np.isin(labels, allowed)
        if labels.dtype.kind in "fiub"
        else [isinstance(v, Real) and v in allowed for v in labels.tolist()]
    )
    if not np.all(is_allowed):
        row, unknown = int(np.argmin(is_allowed)), "; -1 is unknown" * (name == LABELS)
        raise ValueError(f"{wanted}{unknown}. Row {row} has {labels.tolist()[row]!r}.")
    return np.ascontiguousarray(labels, np.int64)


def check_order(values: Any, names: Any, what: str) -> None:
    """Refuse a frame or series that has the columns of X in another order."""
    own = getattr(values, "columns", values.index if library_of(values) == "pandas" else None)
    if (
        names is not None
        and own is not None
        and set(own) == set(names)
        and list(own) != list(names)
    ):
        raise ValueError(f"{what} has the columns of X in another order: {list(own)}.")


def _errors(errors: Any, d: int) -> Any:
    is_lazy = library_of(errors) == "dask"
    errors = errors if is_lazy else as_floats(errors)
    if errors.shape[1:] not in [(d,), (d, d)]:
        raise ValueError(
            f"{ERRORS} has shape {errors.shape}. Give variances, of shape (n_samples, {d}), or "
            f"matrices, of shape (n_samples, {d}, {d})."
        )
    return errors


def numbered(groups: Any, known: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The groups' sorted names, unless they are known, and each row's place among them."""
    is_masked = np.ma.is_masked(groups)
    # NumPy would turn a list's NaN into the string "nan".
    groups = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    try:
        if is_masked or groups.ndim != 1 or (groups != groups).any():
            raise ValueError(_UNNAMED)
        names = np.unique(groups) if known is None else known
        numbers = np.searchsorted(names, groups).clip(max=len(names) - 1)
    except TypeError as error:  # None and pandas' NA do not compare
        raise ValueError(_UNNAMED) from error
    if (is_unknown := names[numbers] != groups).any():
        raise ValueError(f"No mixture was fitted to the group {groups[is_unknown].tolist()[0]!r}.")
    return names, numbers


def is_lazy_frame(X: Any) -> bool:
    return library_of(X) == "dask" and hasattr(X, "to_dask_array")


def refuse_dask(who: str, X: Any) -> None:
    if library_of(X) == "dask":
        raise ValueError(f"{who} does not support Dask collections. Compute X, or a sample of it.")


def _floats(frame: Any) -> np.ndarray:
    """Of a pandas frame or series, which is one partition."""
    dtype = np.float32 if np.all(frame.dtypes == np.float32) else np.float64
    return frame.astype(dtype).to_numpy()


def _side_by_side(*parts: Any) -> np.ndarray:
    return np.column_stack([_floats(part) for part in parts])


def _share_rows(frame: Any, vector: Any) -> bool:
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return are_co_aligned(frame.expr, vector.expr)


def _dask_arrays(X: Any, *vectors: Any) -> list[Any]:
    """Two collections from one frame are separate graphs, which a shuffle leaves in different
    orders. So vectors from the frame of X are taken from the same partitions, in one array."""
    joined = [v for v in vectors if is_lazy_frame(X) and is_lazy_frame(v) and _share_rows(X, v)]
    arrays = [_dask_array(each) for each in (X, *vectors)]
    if joined:
        ends = np.cumsum(
            [d := len(X.columns), *(1 if v.ndim == 1 else len(v.columns) for v in joined)]
        )
        whole = X.map_partitions(_side_by_side, *joined, meta=np.empty((0, ends[-1])))
        columns = {
            id(v): whole[:, ends[j]] if v.ndim == 1 else whole[:, ends[j] : ends[j + 1]]
            for j, v in enumerate(joined)
        }
        others = [columns.get(id(v), array) for v, array in zip(vectors, arrays[1:], strict=True)]
        return [whole[:, :d].astype(arrays[0].dtype), *others]
    return arrays


def _dask_array(X: Any) -> Any:
    if library_of(X) != "dask":
        return X
    if not is_lazy_frame(X):
        return X.map_blocks(_unmasked) if np.ma.isMaskedArray(X._meta) else X
    return X.astype(_floats(X._meta).dtype).to_dask_array()


def _on_partition(
    partition: Any, answer: Callable[[Source], np.ndarray], names: Any, columns: Any
) -> Any:
    import pandas as pd

    with threads.limit(1):  # the scheduler owns the cores
        values = answer(Rows(_floats(partition), names=names))
    if values.ndim == 1:
        return pd.Series(values, partition.index)
    return pd.DataFrame(values, partition.index, columns)


def by_partition(
    X: Any, data: Source, answer: Callable[[Source], np.ndarray], columns: Any = None
) -> Any:
    """A lazy series or frame that shares its partitions with the Dask frame X, so that its rows
    stay beside their own."""
    if data.extras:
        raise ValueError(
            f"Answers for each row of a Dask frame do not support {', '.join(data.extras)}. Give "
            "Dask arrays, or use map_partitions."
        )
    function = partial(_on_partition, answer=answer, names=data.names, columns=columns)
    return X.map_partitions(function, meta=function(X._meta))


def answer_like(X: Any, data: Source, answer: Callable[[Source], Any]) -> Any:
    """An answer for each row of X, whose source is `data`."""
    return by_partition(X, data, answer) if is_lazy_frame(X) else answer(data)


def _checked_extras(estimator: Any, given: Mapping[str, Any], X: Any) -> dict[str, Any]:
    """Beside a Dask X, a Dask frame stays one, so that its rows can be taken with those of X."""
    extras, is_lazy = dict(given), library_of(X) == "dask"
    for name in extras.keys() & {INIT_LABELS, LABELS}:
        lowest = -1 if name == LABELS or estimator.noise else 0
        checked = _labels(extras[name], name, lowest, estimator.n_components)
        extras[name] = extras[name] if is_lazy and is_lazy_frame(extras[name]) else checked
    if extras.keys() & {LABELS, ERRORS} and (who := estimator._refuses_gaps):
        raise ValueError(f"{who} does not support {LABELS} or {ERRORS}.")
    if ERRORS in extras:
        check_order(errors := extras[ERRORS], getattr(estimator, "feature_names_in_", None), ERRORS)
        errors = errors.compute() if library_of(errors) == "dask" and not is_lazy else errors
        extras[ERRORS] = _errors(errors, X.shape[1])
    return extras


def as_source(
    estimator: Any,
    X: Any,
    sample_weight: Any = None,
    extras: Mapping[str, Any] = NO_EXTRAS,
    *,
    reset: bool = False,
    min_rows: int = 1,
) -> Source:
    """Check X against the estimator, or with `reset` record its columns there. An extra that is
    None is left out."""
    library = library_of(X)
    if library in ("dask", "zarr", "h5py"):
        _check_lazily(estimator, X, reset)
    else:
        X = _checked(estimator, X, reset, min_rows)
    names = getattr(estimator, "feature_names_in_", None)
    extras = {name: values for name, values in extras.items() if values is not None}
    extras = extras and _checked_extras(estimator, extras, X)
    if library == "dask":
        from .._data.dask_source import DaskRows

        X, sample_weight, *values = _dask_arrays(X, sample_weight, *extras.values())
        data: Source = DaskRows(X, sample_weight, dict(zip(extras, values, strict=True)), names)
    else:
        for name, values in extras.items():
            if len(values) != X.shape[0]:
                raise ValueError(f"{name} has {len(values)} entries, but X has {X.shape[0]} rows.")
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        data = Rows(X, sample_weight, extras, names)
    if ERRORS in extras:
        check_errors(data)
    return data


def shaped_like(X: Any, values: Any) -> Any:
    """An (n, d) result as a frame with X's labels, if X is a frame."""
    if not hasattr(X, "columns"):
        return values
    library = library_of(X)
    if library == "pandas":
        return type(X)(values, index=X.index, columns=X.columns)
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


def column_names(estimator: Any) -> list[str]:
    unnamed = (f"x{j}" for j in range(np.shape(estimator.means_)[1]))
    return list(getattr(estimator, "feature_names_in_", unnamed))
