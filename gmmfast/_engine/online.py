"""Stepwise online EM (Cappe and Moulines, 2009): scale the old `Stats`, add the new, update."""

import math
from typing import NamedTuple

import numpy as np

from .data import sampling
from .data.sources import Rows, Source, row_weight, weights_of
from .mixture import Mixture
from .passes import accumulate
from .starts import rebirth
from .stats import Stats
from .updates.likelihood import Likelihood

# Row t counts in proportion to t^2: rows that met an early, worse model fade, whatever the batches.
_RECENCY = 3


class Stream(NamedTuple):
    """All that a stream must remember. Weights are in the units that they were given in."""

    stats: Stats | None  # scaled to the weight that is remembered
    seen: float  # the weight of all rows so far
    rows: np.ndarray  # (m, d): the first rows, kept until there are enough to start well from
    weights: np.ndarray  # (m,)
    searched: int  # rows that there were at the last search for a start; 0 after the warm-up
    seed: int  # of those searches
    typical: float = 1.0  # of all rows so far: see `Survey`


def warm_up_rows(n_parameters: int, n_components: int, d: int) -> int:
    """Rows to keep before trusting the start; at most 32 MiB of them."""
    return max(min(max(8192, 16 * n_parameters), (1 << 22) // d), 4 * n_components)


def typical_after(stream: Stream | None, batch: Source) -> float:
    seen, typical = (stream.seen, stream.typical) if stream else (0.0, 0.0)
    share = batch.survey.weight / (seen + batch.survey.weight)
    return (1 - share) * typical + share * batch.survey.typical


def _decay(stream: Stream, batch: Source, half_life: float | None) -> float:
    """What is left of a row's weight once the batch has arrived."""
    rows = batch.survey.weight / row_weight(typical_after(stream, batch))
    return 0.5 ** (rows / (half_life or math.inf))


def keep(
    stream: Stream | None, batch: Source, most: int, half_life: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The warm-up's rows and weights, with the batch, or a sample that stands for it, added."""
    is_small = batch.survey.rows <= most
    new = sampling.everything(batch) if is_small else sampling.draw(batch, most, 0)
    weights = weights_of(new)
    X, weights = np.array(new.X), weights * (batch.survey.weight / weights.sum())
    if stream:
        X = np.concatenate([stream.rows, X])
        kept = max(_decay(stream, batch, half_life), 1e-9)
        weights = np.concatenate([np.maximum(stream.weights * kept, 1e-9 * weights.max()), weights])
    return X, weights


def absorb(
    stream: Stream, batch: Source, objective: Likelihood, mixture: Mixture, half_life: float | None
) -> tuple[Stream, Mixture, float]:
    """The stream and mixture after one batch, and the batch's mean log-likelihood before it."""
    new, weight, typical = (
        accumulate(batch, mixture),
        batch.survey.weight,
        typical_after(stream, batch),
    )
    seen, unit = stream.seen + weight, row_weight(typical)
    stats = new.scaled(1 / unit)  # in rows
    if stream.stats is not None:
        earlier = stream.stats.counts.sum()
        remembered = earlier * _decay(stream, batch, half_life) + weight
        step = weight / remembered
        if not stream.searched:
            step = max(step, 1 - (stream.seen / seen) ** _RECENCY)
        old = stream.stats.scaled((1 - step) * remembered / earlier / unit)
        recent = new.scaled(step * remembered / weight / unit)
        stats = old.merge(recent)
        if not stream.searched and rebirth.is_surprising(
            new.scaled(batch.survey.rows / weight), mixture
        ):
            sample = sampling.draw(batch, rebirth.MOST_ROWS, 0)
            weights = weights_of(sample)
            rows = Rows(sample.X, weights * (recent.counts.sum() / weights.sum()))
            stats = rebirth.with_births(old, rows, objective) or stats
        if half_life and not objective.empties_components:
            stats = rebirth.with_forgotten_reused(stats, objective, typical / unit)
    updated = objective.update(stats, mixture)
    stream = stream._replace(stats=stats.scaled(unit), seen=seen, typical=typical)
    return stream, updated, new.log_likelihood / weight
