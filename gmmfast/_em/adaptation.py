"""Statistics of groups of rows under one mixture, and that mixture adapted to some rows."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from .._data import Block, Rows, Source
from .._kernels import Floor
from .._model import Mixture, Stats, logarithms
from .covariance import CovarianceModel
from .estep import EStep
from .objective import Objective
from .options import Fixed, ModelOptions

GROUPS = "groups"  # the extra that numbers them


def _by_group(mixture: Mixture, names: Sequence[str] | None, block: Block) -> dict[int, Stats]:
    numbers = np.where(block.counts() > 0, block.extras[GROUPS], -1).astype(int)
    order, found = np.argsort(numbers, kind="stable"), {}
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if (number := int(numbers[rows[0]])) >= 0:
            X, weights, extras, _ = block.rows(rows)
            found[number] = of_all(Rows(X, weights, extras, names), mixture)
    return found


def _merged(first: dict[int, Stats], second: dict[int, Stats]) -> dict[int, Stats]:
    return first | {
        g: first[g].merge(stats) if g in first else stats for g, stats in second.items()
    }


def of_all(data: Source, mixture: Mixture) -> Stats:
    """With a scatter for each component and column."""
    return EStep.on(data, mixture.noise > 0).accumulate(mixture, mixture.layout.by_column)


def by_group(data: Source, mixture: Mixture) -> dict[int, Stats]:
    """For each number in the source's `GROUPS` that has any weight."""
    return data.reduce(partial(_by_group, mixture, data.names), _merged, 1 << 20)


def adapted(
    mixture: Mixture,
    covariance: CovarianceModel,
    stats: Stats,
    relevance: float,
    moving: Collection[str],
    fixed: Fixed,
) -> Mixture:
    """As if each component had `relevance` rows of its own besides these (Reynolds, Quatieri and
    Dunn, 2000). Only the `moving` parameters change, and of those none that is `fixed`."""
    (size, d) = mixture.means.shape
    layout = mixture.layout
    noise = mixture.noise
    kept = {"weights": ["weights"], "means": ["means"], "covariances": ["covariances", "factors"]}
    held = {n: getattr(mixture, n) for name in kept.keys() - set(moving) for n in kept[name]}
    options = ModelOptions(size, mixture.box if noise else None, None, fixed._replace(**held))
    own = Stats.implied_by(mixture._replace(weights=np.ones(size)), relevance)
    objective = Objective(covariance, Floor(np.zeros(layout.width(d))), options=options)
    result = objective.update(own.merge(stats.narrowed(layout)))
    counts = np.append(stats.counts, stats.noise)
    shares = np.append(mixture.weights, noise)
    shares += counts / (counts + relevance) * (counts / stats.weight - shares)
    shares /= shares.sum()
    result = result._replace(weights=shares[:-1], log_weights=logarithms(shares[:-1]))
    return options.imposed(result._replace(noise=shares[-1]))
