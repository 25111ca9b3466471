"""Stepwise online EM (Cappe and Moulines, 2009): scale the old `Stats`, add the new, update."""

from typing import NamedTuple

import numpy as np

from .data import sampling
from .data.sources import Source, weights_of
from .mixture import Mixture
from .passes import accumulate
from .stats import Stats
from .updates.likelihood import Likelihood

# Row t counts in proportion to t^2: rows that met an early, worse model fade, whatever the batches.
_RECENCY = 3


class Stream(NamedTuple):
    """All that a stream must remember."""

    stats: Stats | None  # scaled to the weight that is remembered
    seen: float  # the weight of all rows so far
    rows: np.ndarray  # (m, d): the first rows, kept until there are enough to start well from
    weights: np.ndarray  # (m,)
    searched: int  # rows that there were at the last search for a start; 0 after the warm-up
    seed: int  # of those searches


def warm_up_rows(n_parameters: int, n_components: int, d: int) -> int:
    """Rows to keep before trusting the start; at most 32 MiB of them."""
    return max(min(max(8192, 16 * n_parameters), (1 << 22) // d), 4 * n_components)


def _decay(weight: float, half_life: float | None) -> float:
    """What is left of a row's weight once `weight` more has arrived."""
    return 1.0 if half_life is None else 0.5 ** (weight / half_life)


def keep(
    stream: Stream | None, batch: Source, most: int, half_life: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The warm-up's rows and weights, with the batch, or a sample that stands for it, added."""
    new = sampling.draw(batch, most, 0)
    weights = weights_of(new)
    X, weights = np.array(new.X), weights * (batch.survey.weight / weights.sum())
    if stream:
        X = np.concatenate([stream.rows, X])
        kept = max(_decay(batch.survey.weight, half_life), 1e-9)
        weights = np.concatenate([np.maximum(stream.weights * kept, 1e-9 * weights.max()), weights])
    return X, weights


def absorb(
    stream: Stream, batch: Source, objective: Likelihood, mixture: Mixture, half_life: float | None
) -> tuple[Stream, Mixture, float]:
    """The stream and mixture after one batch, and the batch's mean log-likelihood before it."""
    new, weight = accumulate(batch, mixture), batch.survey.weight
    seen, kept, stats = stream.seen + weight, _decay(weight, half_life), new
    if stream.stats is not None:
        earlier = stream.stats.counts.sum()
        remembered = earlier * kept + weight
        step = weight / remembered
        if not stream.searched:
            step = max(step, 1 - (stream.seen / seen) ** _RECENCY)
        old = stream.stats.scaled((1 - step) * remembered / earlier)
        stats = old.merge(new.scaled(step * remembered / weight))
    updated = objective.update(stats, mixture)
    return stream._replace(stats=stats, seen=seen), updated, new.log_likelihood / weight


def rewarmed(stream: Stream, enough: int) -> Stream:
    """Warm up again if drift has starved a component, which EM alone never revives."""
    assert stream.stats is not None
    if stream.searched or stream.stats.counts.min() > 1e-4 * stream.stats.counts.mean():
        return stream
    return stream._replace(searched=max(enough // 16, 1))
