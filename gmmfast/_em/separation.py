"""How sure a mixture's labels are, as a latent-profile report states it."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from .._data import Block, Source
from . import predictions
from .predictions import Query


class Separation(NamedTuple):
    """Noise counts as one more class."""

    entropy: float  # relative: 1 if every label is certain, and 0 if all are equally likely
    counts: np.ndarray  # the sums of the responsibilities, with any noise's last
    shares: np.ndarray  # (K,): of the rows, by their likeliest component
    mean_posteriors: np.ndarray  # (K,): of each component, among those rows; NaN if it has none


def _tallies(query: Query, block: Block) -> np.ndarray:
    size = len(query.mixture.weights) + bool(query.mixture.noise)
    predictions.on_block(query, block, chances := np.empty((len(block.X), size)))
    labels, weights = chances.argmax(1), block.counts()
    values = 1, chances[np.arange(len(labels)), labels], np.einsum("ik->i", entr(chances))
    by_label = [np.bincount(labels, weights * each, size) for each in values]
    return np.array([np.einsum("i,ik->k", weights, chances), *by_label])


def separation(data: Source, query: Query) -> Separation:
    query, size = query._replace(answer=predictions.PROBABILITIES), len(query.mixture.weights)
    counts, rows, sureness, entropies = data.reduce(
        partial(_tallies, query), operator.add, (1 << 20) // size + 1
    )
    entropy = 1 - entropies.sum() / (rows.sum() * np.log(len(rows))) if len(rows) > 1 else 1.0
    means = sureness / np.where(rows > 0, rows, np.nan)
    return Separation(float(entropy), counts, rows[:size] / rows.sum(), means[:size])
