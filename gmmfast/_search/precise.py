"""Starts for rows with measurement errors.

The search takes rows as exact, so it would spend components on a halo of imprecise ones. It
therefore runs on the most precise rows too. The rest may hold a whole cluster, so all are searched.
"""

from collections.abc import Iterator

import numpy as np

from .._data import Rows, Summary, errors, sampling
from .._em import Problem
from .._model import Stats
from . import automatic
from .subsample import ALL_ROWS_UP_TO

_SHARES = 0.9, 0.5, 0.15  # of the rows. Each is tried if it quarters the largest variance


def starts(
    problem: Problem, size: int, random: np.random.RandomState, stops_early: bool
) -> Iterator[Stats]:
    summary, objective = problem.summary.informative, problem.objective.plain()
    sample = sampling.draw(summary.source, max(ALL_ROWS_UP_TO, 100 * size), 0).whole
    variances = np.where(np.isnan(sample.X), 0, errors.variances(sample)) / summary.columns.units**2
    largest = (sizes := variances.max(1)).max()
    for limit in np.quantile(sizes, _SHARES, method="inverted_cdf", weights=sample.counts()):
        if 4 * limit < largest and len((part := sample.rows(sizes <= limit)).X) > size:
            rows, largest = Rows(part.X, part.weights), limit
            if not np.all(rows.survey.observed):
                return
            stats = automatic.start(Problem.of(Summary(rows), objective), size, random, stops_early)
            yield stats.scaled(problem.source.survey.weight / stats.weight)
