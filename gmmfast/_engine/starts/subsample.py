"""The rows that the automatic start searches on, when there are too many to use all."""

from functools import partial

import numpy as np

from ..._kernels.sweep import Gaussians
from ..data import columns, sampling
from ..data.sources import Block, Rows, Source, weights_of
from ..passes import nearest
from . import kmeans

ALL_ROWS_UP_TO = 10_000
_PILOT_ROWS = 2048
_MOST_ELEMENTS = 1 << 22


def _boost(
    centres: Gaussians, middles: np.ndarray, by_cluster: np.ndarray, far: float, most: float,
    block: Block,
) -> np.ndarray:  # fmt: skip
    """Raise the chance of rows in small clusters, and of rows farther out than the pilot's."""
    labels, distances = kmeans.assign(centres, block.X)
    if np.isnan(distances.sum()):
        labels, distances = kmeans.assign(centres, np.where(np.isnan(block.X), middles, block.X))
    distances = np.minimum(distances * (1 / far), 100, out=distances)
    distances *= distances
    distances *= distances
    distances += by_cluster[labels]
    return np.minimum(distances, most, out=distances)


def subsample(data: Source, n_components: int, per_component: int, seed: int) -> Rows:
    """A weighted sample in which a small, distant cluster keeps enough rows to be fitted.

    k-means on a uniform pilot sample says which rows are unusual. One pass then draws those more
    often, with less weight each.
    """
    size = max(4096, min(per_component * n_components, _MOST_ELEMENTS // data.d), 8 * n_components)
    if data.size <= max(ALL_ROWS_UP_TO, 1.5 * size):
        return sampling.everything(data)
    middles, scales, *_ = columns.describe(data)
    pilot = sampling.draw(columns.without_gaps(data), max(_PILOT_ROWS, 4 * n_components), seed)
    standard = Rows((pilot.X - middles) / scales, pilot.weights)
    centres = kmeans.kmeans(standard, n_components, np.random.RandomState(seed), max_iter=3)
    gaussians = nearest(centres * scales + middles, scales)
    labels, distances = kmeans.assign(gaussians, pilot.X)
    weights = weights_of(pilot)
    masses = np.bincount(labels, weights, n_components)
    by_cluster = 0.8 + 0.2 * masses.mean() / np.maximum(masses, 1)
    far = max(np.quantile(np.repeat(distances, weights.astype(int)), 0.995), 1e-12)
    most = min(2 * data.size / size, 4096)  # every row twice over; a bound on the sample's size
    boost = partial(_boost, gaussians, middles, by_cluster, far, most)
    return sampling.draw(data, size, seed + 1, boost)
