"""Each column's location and scale, measured so that gaps between clusters do not count."""

from functools import partial
from typing import NamedTuple

import numpy as np

from . import sampling
from .sources import Block, Filled, Source

_SAMPLE_ROWS = 4096
_WINDOW, _RUN = 4, 8  # distinct values in a typical spacing, and in the closest


class Columns(NamedTuple):
    middles: np.ndarray  # (d,): an observed value near the median
    scales: np.ndarray  # (d,): about one sd for a Gaussian column; 1 for a constant one
    finest: np.ndarray  # (d,): the same where values lie closest, so that a narrow cluster counts
    constant: np.ndarray  # (d,) bool


def local_scales(X: np.ndarray) -> np.ndarray:
    """(3, d): middles, scales and finest scales of X's columns; zero where there is no spread.

    The scale is a third of the length that the values occupy: the typical spacing of neighbouring
    distinct values, times their number. Outliers and the space between clusters, however wide,
    are a few spacings among many. Values that differ only by rounding count as one.
    """
    ordered, every = np.sort(X.T, axis=1), np.arange(X.shape[1])  # NaN sorts last
    middles = ordered[every, np.count_nonzero(ordered == ordered, axis=1) // 2]
    magnitudes = np.abs(ordered)
    rounding = 8 * np.finfo(float).eps * np.maximum(magnitudes, np.abs(middles)[:, None])
    is_new = np.ones(ordered.shape, bool)
    is_new[:, 1:] = np.diff(ordered) > rounding[:, 1:]
    scales, finest = np.zeros((2, len(ordered)))
    for j in every:
        values = ordered[j, is_new[j]]
        if len(values) > 1:
            window = _WINDOW if len(values) > 16 * _WINDOW else 1
            widths = values[window:] - values[:-window]
            middle = (len(widths) - 1) // 2
            scales[j] = np.partition(widths, middle)[middle] / window * (len(values) - 1) / 3
            run = min(_RUN, len(values) - 1)
            finest[j] = (values[run:] - values[:-run]).min() / run * (len(values) - 1)
    return np.array([middles, scales, np.clip(finest, 1e-8 * scales, scales)])


def _extremes(columns: np.ndarray, block: Block) -> np.ndarray:
    X = block.X[:, columns].astype(float)
    X = X if block.weights is None else X[block.weights > 0]
    return np.array([f.reduce(X, axis=0, initial=np.nan) for f in (np.fmin, np.fmax)])


def describe(data: Source) -> Columns:
    """From a fixed sample, so that it draws nothing from the user's random state."""
    if "columns" not in data.memo:
        middles, scales, finest = local_scales(sampling.draw(data, _SAMPLE_ROWS, 0).X)
        flat = np.flatnonzero(scales == 0)
        if len(flat) and data.size > _SAMPLE_ROWS:  # rare values may have missed the sample
            extremes = np.concatenate(data.map(partial(_extremes, flat), 1 << 16))
            low, high = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
            middles[flat] = np.where(np.isnan(middles[flat]), low, middles[flat])
            scales[flat] = finest[flat] = local_scales(np.array([low, high]))[1]
        constant = scales == 0
        scales[constant] = finest[constant] = 1
        data.memo["columns"] = Columns(np.nan_to_num(middles), scales, finest, constant)
    return data.memo["columns"]


def without_gaps(data: Source) -> Source:
    """The source, with each column's middle value in any gaps."""
    if not data.survey.has_gaps:
        return data
    if "filled" not in data.memo:
        data.memo["filled"] = Filled(data, describe(data).middles)
    return data.memo["filled"]
