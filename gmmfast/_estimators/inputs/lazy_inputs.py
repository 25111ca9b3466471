"""Data outside memory: Dask's collections, and arrays in stores. Nothing here loads any."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import narwhals as nw
import numpy as np

from ..._data import Rows, Source
from ..._kernels import threads
from . import frames


def _library_of(X: Any) -> str:
    return type(X).__module__.partition(".")[0]


def _unmasked(X: np.ma.MaskedArray) -> np.ndarray:
    if not np.ma.is_masked(X):
        return X.data
    return np.where(X.mask, np.nan, X.data if X.dtype.kind in "fiub" else X.data.astype(object))


def is_dask(X: Any) -> bool:
    return _library_of(X) == "dask"


def is_outside_memory(X: Any) -> bool:
    return _library_of(X) in ("dask", "zarr", "h5py")


def unwrapped(X: Any) -> Any:
    """The one conversion of every argument that has values for rows. NaN stands for what is under
    a mask, and xarray's array holds one of NumPy's or Dask's."""
    if isinstance(X, list | tuple) and np.ma.MaskedArray in set(map(type, X)):
        X = np.ma.array(X)
    if isinstance(X, np.ma.MaskedArray):
        return _unmasked(X)
    return X.data if _library_of(X) == "xarray" and hasattr(X, "dtype") else X


def refuse_containers(X: Any) -> None:
    """Say what to pass in place of a query, or of something that holds arrays."""
    if frames.is_frame(X) or is_dask(X):
        return
    kind = type(X).__name__
    if hasattr(X, "keys") and not hasattr(X, "ndim"):
        held = list(islice(X.keys(), 5))
        raise TypeError(
            f"X is a {kind}, which holds {held}. Pass one 2-D array, as X[name], or a frame."
        )
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError(
            f"X is a {kind}, which has no rows yet. Pass a frame in memory, such as X.collect(); "
            "or, for more rows than memory holds, a Dask frame."
        )


def is_lazy_frame(X: Any) -> bool:
    return is_dask(X) and hasattr(X, "to_dask_array")


def refuse_dask(who: str, X: Any) -> None:
    if is_dask(unwrapped(X)):
        raise ValueError(f"{who} does not support Dask collections. Compute X, or a sample of it.")


def _floats(partition: Any) -> np.ndarray:
    """Of a frame or a series. Its dtype follows from the columns' alone."""
    values = frames.as_array(partition)
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _side_by_side(*parts: Any) -> np.ndarray:
    return np.column_stack([_floats(part) for part in parts])


def _share_rows(frame: Any, vector: Any) -> bool:
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return are_co_aligned(frame.expr, vector.expr)


def arrays(X: Any, *vectors: Any) -> list[Any]:
    """Two collections from one frame are separate graphs, which a shuffle leaves in different
    orders. So vectors from the frame of X are taken from the same partitions, in one array."""
    joined = [v for v in vectors if is_lazy_frame(X) and is_lazy_frame(v) and _share_rows(X, v)]
    each = [_array(given) for given in (X, *vectors)]
    if joined:
        ends = np.cumsum(
            [d := len(X.columns), *(1 if v.ndim == 1 else len(v.columns) for v in joined)]
        )
        whole = X.map_partitions(_side_by_side, *joined, meta=np.empty((0, ends[-1])))
        columns = {
            id(v): whole[:, ends[j]] if v.ndim == 1 else whole[:, ends[j] : ends[j + 1]]
            for j, v in enumerate(joined)
        }
        others = [columns.get(id(v), array) for v, array in zip(vectors, each[1:], strict=True)]
        return [whole[:, :d].astype(each[0].dtype), *others]
    return each


def _array(X: Any) -> Any:
    if not is_dask(X):
        return X
    if not is_lazy_frame(X):
        return X.map_blocks(unwrapped) if np.ma.isMaskedArray(X._meta) else X
    return X.map_partitions(_floats, meta=_floats(X._meta))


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
