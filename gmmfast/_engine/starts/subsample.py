"""The rows that the automatic start searches on, when there are too many to use all."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._kernels.sweep import Gaussians
from ..data import columns, sampling
from ..data.sources import Block, Rows, Source, weights_of
from ..mixture import Mixture
from ..passes import accumulate, nearest
from ..ranking import Evidence, Ranking
from ..stats import Stats
from . import kmeans

ALL_ROWS_UP_TO = 10_000
_PILOT_ROWS = 2048
_MOST_ELEMENTS = 1 << 22


def _boost(
    centres: Gaussians, middles: np.ndarray, far: float, most: float, block: Block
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
    rows: Rows
    draws: Rows | None  # the same, weighted by the observations in each; None if they are all

    def evidence(self, ranking: Ranking, mixture: Mixture, stats: Stats) -> Evidence:
        if self.draws is None:
            return ranking.counted(stats)
        return Evidence(accumulate(self.draws, mixture, "diag").counts, True)


def subsample(data: Source, n_components: int, per_component: int, seed: int) -> Sample:
    """A weighted sample in which a small, distant cluster keeps enough rows to be fitted.

    k-means on a uniform pilot sample says which rows are unusual. One pass then draws those more
    often, with less weight each. On a uniform sample, the benchmark's rare goes from 0 nats to 116.
    """
    size = max(4096, min(per_component * n_components, _MOST_ELEMENTS // data.d), 8 * n_components)
    if data.size <= max(ALL_ROWS_UP_TO, 1.5 * size):
        return Sample(sampling.everything(data), None)
    described = columns.describe(data)
    middles, scales = described.middles, described.units
    pilot = sampling.draw(columns.without_gaps(data), max(_PILOT_ROWS, 4 * n_components), seed)
    standard = Rows((pilot.X - middles) / scales, pilot.weights)
    centres = kmeans.kmeans(standard, n_components, np.random.RandomState(seed), max_iter=3)
    gaussians = nearest(centres * scales + middles, scales)
    distances, weights = kmeans.assign(gaussians, pilot.X)[1], weights_of(pilot)
    far = max(np.quantile(np.repeat(distances, weights.astype(int)), 0.995), 1e-12)
    most = min(2 * data.size / size, 4096)  # every row twice over; a bound on the sample's size
    boost = partial(_boost, gaussians, middles, far, most)
    rows, times = sampling.draw_boosted(data, size, seed + 1, boost)
    in_data = weights_of(rows) * (data.survey.weight / size / described.repeats)
    return Sample(rows, Rows(rows.X, np.minimum(times, in_data)))
