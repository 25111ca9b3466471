"""From whatever the user passes to a checked data source, without loading or copying it."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import _check_sample_weight, check_array, validate_data

from ..._data import ERRORS, INIT_LABELS, LABELS, Rows, Source
from ..._data.errors import check_errors
from ..._data.sources import NO_EXTRAS
from . import frames, lazy_inputs
from .lazy_inputs import is_dask, is_lazy_frame, is_outside_memory, unwrapped

_DATES = "Got dtype {}. Convert dates and durations to numbers first."
_UNNAMED = "groups must name every row, with no missing value, and with names of one type."


def as_floats(values: Any) -> np.ndarray:
    """Of any shape, contiguous, and with NaN for what is missing."""
    if type(values) is not np.ndarray:
        values = frames.as_array(unwrapped(values))
    if getattr(getattr(values, "dtype", None), "kind", "f") in "mM":
        raise ValueError(_DATES.format(values.dtype))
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
    if reset:
        state.pop("column_labels_", None)
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in "fd" and X.size > 0
    if is_plain and len(X) >= min_rows and "feature_names_in_" not in state:
        # scikit-learn would pass it, and take as long as all the rest of a small call.
        if reset:
            state["n_features_in_"] = X.shape[1]
        if state.get("n_features_in_") == X.shape[1]:
            return X
    options: dict[str, Any] = {"ensure_all_finite": False, "ensure_min_samples": min_rows}
    if frames.is_frame(X):
        frames.check_names(estimator, X, reset)
        X = frames.numbers(X)
        return (
            X if X.size and len(X) >= min_rows else check_array(X, estimator=estimator, **options)
        )
    X = validate_data(estimator, X, reset=reset, **options)
    if X.dtype.kind in "mM":
        raise ValueError(_DATES.format(X.dtype))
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
    if is_dask(labels):
        labels = labels.compute()  # one integer a row, and every one must be checked
    labels = np.asarray(labels)
    wanted = f"{name} must be a vector of integers from {lowest} to {n_components - 1}"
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


def _errors(errors: Any, d: int) -> Any:
    is_lazy = is_dask(errors)
    errors = errors if is_lazy else as_floats(errors)
    if errors.shape[1:] not in [(d,), (d, d)]:
        raise ValueError(
            f"{ERRORS} has shape {errors.shape}. Give variances, of shape (n_samples, {d}), or "
            f"matrices, of shape (n_samples, {d}, {d})."
        )
    return errors


def numbered(groups: Any, known: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The groups' sorted names, unless they are known, and each row's place among them."""
    if is_lazy_frame(groups):  # computed apart from X, its rows can come in another order
        raise ValueError("groups cannot be a Dask series. Compute the frame, or use Dask arrays.")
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


def _checked_extras(estimator: Any, given: Mapping[str, Any], X: Any) -> dict[str, Any]:
    """Beside a Dask X, a Dask frame stays one, so that its rows can be taken with those of X."""
    extras, is_lazy = dict(given), is_dask(X)
    for name in extras.keys() & {INIT_LABELS, LABELS}:
        lowest = -1 if name == LABELS or estimator.noise else 0
        checked = _labels(extras[name], name, lowest, estimator.n_components)
        extras[name] = extras[name] if is_lazy and is_lazy_frame(extras[name]) else checked
    if extras.keys() & {LABELS, ERRORS} and (who := estimator._refuses_gaps):
        raise ValueError(f"{who} does not support {LABELS} or {ERRORS}.")
    if ERRORS in extras:
        frames.check_order(
            errors := extras[ERRORS], getattr(estimator, "feature_names_in_", None), ERRORS
        )
        errors = errors.compute() if is_dask(errors) and not is_lazy else errors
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
    if type(X) is not np.ndarray:
        lazy_inputs.refuse_containers(X := unwrapped(X))
    if is_outside_memory(X):
        _check_lazily(estimator, X, reset)
    else:
        X = _checked(estimator, X, reset, min_rows)
    if sample_weight is not None:
        sample_weight = frames.as_array(unwrapped(sample_weight))
    names = getattr(estimator, "feature_names_in_", None)
    extras = {name: unwrapped(values) for name, values in extras.items() if values is not None}
    extras = extras and _checked_extras(estimator, extras, X)
    if is_dask(X):
        from ..._data.dask_source import DaskRows

        X, sample_weight, *values = lazy_inputs.arrays(X, sample_weight, *extras.values())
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


def column_positions(estimator: Any, columns: Any) -> np.ndarray:
    """Distinct positions, from one or several names. An integer that is no name is a position."""
    d, names = np.shape(estimator.means_)[1], column_labels(estimator)
    positions = []
    for column in [columns] if np.ndim(columns) == 0 else columns:
        if isinstance(column, str | Integral) and column in names:
            positions.append(names.index(column))
        elif np.asarray(column).dtype.kind in "iu" and -d <= column < d:
            positions.append(column % d)
        else:
            known = f" or one of {names}" if names else ""
            raise ValueError(f"Unknown column {column!r}: give a position below {d}{known}.")
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"columns must name at least one column, and each once; got {columns!r}.")
    return np.array(positions)


def column_labels(estimator: Any) -> list[Any]:
    """Those of the frame that it was fitted to, unless they were the positions."""
    labels = getattr(estimator, "feature_names_in_", getattr(estimator, "column_labels_", []))
    return np.asarray(labels).tolist()


def column_names(estimator: Any) -> list[str]:
    unnamed = (f"x{j}" for j in range(np.shape(estimator.means_)[1]))
    return list(map(str, column_labels(estimator) or unnamed))
