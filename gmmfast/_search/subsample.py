"""The rows that the automatic start searches on, when there are too many to use all."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._data import sampling
from .._data.columns import Summary
from .._data.sources import Block, Rows
from .._model.layout import Layout
from .._model.mixture import Mixture
from . import kmeans

ALL_ROWS_UP_TO = 10_000  # below this a sample saves little, and k-means is scikit-learn's
_PILOT_ROWS = 2048
_MOST_ELEMENTS = 1 << 22  # 32 MiB


def _boost(
    centres: Mixture, middles: np.ndarray, far: float, most: float, block: Block
) -> np.ndarray:
    """Raise the chance of rows farther from every centre than the pilot's are."""
    distances = kmeans.assign(centres, block.X)[1]
    if np.isnan(distances.sum()):
        distances = kmeans.assign(centres, np.where(np.isnan(block.X), middles, block.X))[1]
    distances = np.minimum(distances * (1 / far), 100, out=distances)
    distances *= distances
    distances *= distances
    distances += 1
    return np.minimum(distances, most, out=distances)


class Sample(NamedTuple):
    rows: Rows  # float64, in memory
    draws: np.ndarray | None = None  # (n,): the observations in each row; None if they are all


def subsample(
    summary: Summary, n_components: int, layout: Layout, random: np.random.RandomState
) -> Sample:
    """A weighted sample in which a small, distant cluster keeps enough rows to be fitted.

    k-means on a uniform pilot sample says which rows are unusual. One pass then draws those more
    often, with less weight each. On a uniform sample, the benchmark's rare goes from 0 nats to 116.
    With 100 rows for each component, and not 300, grid goes from 0 to 6.9.
    """
    data = summary.source
    seed = int(random.randint(2**31 - 1)) if data.size > ALL_ROWS_UP_TO else 0
    per_component = max(300, max(30, data.d // 2) * data.d * layout.is_square)
    size = max(4096, min(per_component * n_components, _MOST_ELEMENTS // data.d), 8 * n_components)
    if data.size <= max(ALL_ROWS_UP_TO, 1.5 * size):
        return Sample(sampling.everything(data))
    described = summary.columns
    middles, scales = described.middles, described.units
    pilot = sampling.draw(summary.complete, max(_PILOT_ROWS, 4 * n_components), seed)
    standard = Rows((pilot.X - middles) / scales, pilot.weights)
    centres = kmeans.kmeans(standard, n_components, np.random.RandomState(seed), max_iter=3)
    around = Mixture.around(centres * scales + middles, scales)
    distances, weights = kmeans.assign(around, pilot.X)[1], pilot.whole.counts()
    far = max(np.quantile(np.repeat(distances, weights.astype(int)), 0.995), 1e-12)
    most = min(2 * data.size / size, 4096)  # every row twice over; a bound on the sample's size
    boost = partial(_boost, around, middles, far, most)
    rows, times = sampling.draw_boosted(data, size, seed + 1, boost)
    in_data = rows.whole.counts() * (data.survey.weight / size / described.repeats)
    return Sample(rows, np.minimum(times, in_data))
