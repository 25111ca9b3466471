"""The rows that the automatic start searches on, when there are too many to use all."""

from functools import partial

import numpy as np

from .._data import Block, Rows, Summary, sampling
from .._model import Layout, Mixture
from . import kmeans

ALL_ROWS_UP_TO = 10_000  # below this a sample saves little, and k-means is scikit-learn's
_LEAST_ROWS, _PILOT_ROWS, _PILOT_STEPS = 4096, 2048, 3
_MOST_ELEMENTS = 1 << 22  # 32 MiB
_ROWS_PER_COMPONENT = 300  # with 100, the quality benchmark's grid goes from 0 nats to 6.9
_ROWS_PER_COLUMN = 30  # of a full covariance; or one for each of its parameters, if that is more
_FEWEST_PER_COMPONENT = 8  # whatever the memory
_WORTH_DRAWING = 1.5  # times the sample's size, in rows: from fewer, drawing costs what it saves
_USUAL_SHARE = 0.995  # of the pilot's rows, which are near enough to a centre to need no boost
_MOST_BOOST = 4096  # bounds the sample's size


def _boost(
    centres: Mixture, middles: np.ndarray, far: float, most: float, block: Block
) -> np.ndarray:
    """Raise the chance of rows farther from every centre than the pilot's are."""
    distances = kmeans.assign(centres, block.X)[1]
    if np.isnan(distances.sum()):
        distances = kmeans.assign(centres, np.where(np.isnan(block.X), middles, block.X))[1]
    distances = np.minimum(distances * (1 / far), _MOST_BOOST, out=distances)
    distances *= distances
    distances *= distances
    distances += 1
    return np.minimum(distances, most, out=distances)


def _sample_size(n_components: int, d: int, layout: Layout) -> int:
    for_covariance = max(_ROWS_PER_COLUMN, d // 2) * d if layout.is_square else 0
    wanted = min(max(_ROWS_PER_COMPONENT, for_covariance) * n_components, _MOST_ELEMENTS // d)
    return max(_LEAST_ROWS, wanted, _FEWEST_PER_COMPONENT * n_components)


def subsample(summary: Summary, n_components: int, layout: Layout, seed: int = 0) -> Summary:
    """A weighted sample in which a small, distant cluster keeps enough rows to be fitted.

    k-means on a uniform pilot sample says which rows are unusual. One pass then draws those more
    often, with less weight each. On a uniform sample, the benchmark's rare goes from 0 nats to 116.
    """
    data = summary.source
    if summary.draws is not None:  # it is a sample already
        return summary
    size = _sample_size(n_components, data.d, layout)
    if data.survey.rows <= max(ALL_ROWS_UP_TO, _WORTH_DRAWING * size):
        return summary.part(sampling.everything(data))
    described = summary.columns
    middles, scales = described.middles, described.units
    pilot = sampling.draw(summary.complete, max(_PILOT_ROWS, 4 * n_components), seed)
    standard = Rows((pilot.X - middles) / scales, pilot.weights)
    centres = kmeans.kmeans(standard, n_components, np.random.RandomState(seed), _PILOT_STEPS)
    around = Mixture.around(centres * scales + middles, scales)
    distances, weights = kmeans.assign(around, pilot.X)[1], pilot.whole.counts()
    far = max(np.quantile(np.repeat(distances, weights.astype(int)), _USUAL_SHARE), 1e-12)
    most = min(2 * data.survey.rows / size, _MOST_BOOST)  # every row twice over
    boost = partial(_boost, around, middles, far, most)
    rows, times = sampling.draw_boosted(data, size, seed + 1, boost)
    weights = rows.whole.counts()
    in_data = weights * (summary.observations / size)
    # Weights are scaled so that a drawn row counts as an observation, if the data has that many.
    unit = min(described.repeats, data.survey.weight / size)
    if unit > 1:
        rows = Rows(rows.X, weights * unit, rows.whole.extras)
    return summary.part(rows, np.minimum(times, in_data))
