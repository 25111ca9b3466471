"""Fit a grid of covariance models and component counts, and rank the cells.

Every cell is screened by a short run from starts that it shares with the other models of its size.
The cells at the top, and those beside the winner, then get a thorough fit, until all have had one.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .._kernels import threads
from . import em, fitting, predictions
from .data import columns
from .data.sources import Source
from .mixture import IllDefinedError, Mixture
from .pace import Accelerated
from .passes import accumulate, overall
from .ranking import Ranking, small_sample_penalty
from .starts import repair, search
from .stats import Stats
from .updates import regulariser
from .updates.covariance import TYPES, CovarianceModel
from .updates.likelihood import Likelihood

_SCREENING_STEPS, _SCREENING_TOLERANCE = 15, 2e-3
_BORROWED = 2  # solutions of other models that screening also tries
_LEADERS, _ROUNDS = 4, 3  # cells that get a thorough fit together; most times that happens
_RESTARTS = 2
UNEARNED = "collapsed: it leads only by components on few rows, or narrower than the rounding"
TOO_FEW = "undetermined: too many parameters for so few values"
SINGULAR = "failed: a covariance is singular"

Key = tuple[CovarianceModel, int]


class Cell(NamedTuple):
    fit: em.Fit | None
    reason: str  # why it cannot win, or ""
    log_likelihood: float = math.nan
    value: float = math.inf  # of the criterion
    rank: float = math.inf  # the same, with the likelihood that the fit has earned
    is_screened: bool = False  # it had a short run only


def _twin_name(model: CovarianceModel, n_components: int, d: int) -> str:
    """Models with the same twin name are the same model at this size."""
    name = model.name.replace("V", "E") if n_components == 1 else model.name
    return name[0] if d == 1 else name


class Grid:
    def __init__(
        self, data: Source, models: list[CovarianceModel], sizes: list[int], criterion: str,
        reg_covar: float | str, max_iter: int, random: np.random.RandomState,
    ) -> None:  # fmt: skip
        self.data, self.models, self.sizes = data, models, sizes
        self.criterion, self.max_iter = criterion, max_iter
        self.layout = "full" if any(m.layout in ("full", "tied") for m in models) else "diag"
        self.possible = [size for size in sizes if size <= data.size]
        self.sample = search.sample_for(data, max(self.possible, default=1), self.layout, random)
        self.described, self.seed = columns.describe(data), int(random.randint(2**31))
        self.objectives = {
            m: Likelihood(m, regulariser.choose(reg_covar, data, m.layout)) for m in models
        }
        self.searches = {
            m: search.Search(self.sample, Ranking(data, self.objectives[m])) for m in models
        }
        self.widest = Likelihood(TYPES[self.layout], regulariser.automatic(data, self.layout))
        self.cells: dict[Key, Cell] = {}
        self.solutions: dict[Key, Stats] = {}  # on the sample, in the widest layout

    def _first_twin(self, model: CovarianceModel, size: int) -> CovarianceModel:
        name = _twin_name(model, size, self.data.d)
        return next(m for m in self.models if _twin_name(m, size, self.data.d) == name)

    def _partitions(self, size: int, random: np.random.RandomState) -> list[Stats]:
        if size == 1:
            return [overall(columns.without_gaps(self.sample.rows), self.layout)]
        return list(search.partitions(self.sample.rows, size, self.layout, self.described, random))

    def _solution(self, mixture: Mixture) -> Stats:
        return accumulate(self.sample.rows, mixture, self.layout)

    def _penalty(self, model: CovarianceModel, size: int) -> float:
        count = model.n_parameters(size, self.data.d)
        return small_sample_penalty(count, self.data.survey.weight, self.data.d)

    def _cell(self, model: CovarianceModel, fit: em.Fit, is_screened: bool) -> Cell:
        size, weight = len(fit.mixture.weights), self.data.survey.weight
        total = scored = predictions.total(
            self.data, predictions.Question(fit.mixture, "likelihood")
        )
        if self.criterion == "icl":
            scored = predictions.total(
                self.data, predictions.Question(fit.mixture, "labelled likelihood")
            )
        value = predictions.criterion(
            self.criterion, scored, weight, model.n_parameters(size, self.data.d)
        )
        unearned = max(-self.searches[model].ranking.earned(0.0, fit.mixture, fit.stats), 0.0)
        rank = value + 2 * unearned + self._penalty(model, size)
        return Cell(fit, "", total, value, rank, is_screened)

    def _screened(self, model: CovarianceModel, candidate: search.Candidate) -> Cell:
        """The candidate under the user's regulariser, on all the rows."""
        objective, fit = self.objectives[model], candidate.fit
        assert fit.stats is not None
        try:
            if self.sample.draws or not objective.regulariser.is_automatic:
                start = fit.mixture._replace(is_estimate=False)
                pace = Accelerated(_SCREENING_TOLERANCE)
                fit = em.run(self.data, objective, start, pace, _SCREENING_STEPS)
        except IllDefinedError:
            return Cell(None, SINGULAR)
        return self._cell(model, fit._replace(converged=False), True)

    def _screen_row(self, size: int) -> tuple[dict[Key, Cell], dict[Key, Stats]]:
        """Every model at one size, each also trying the best solutions of the models before it.
        The leader and the freest model then get the search of a plain fit."""
        random = np.random.RandomState([self.seed, size])
        starts = self._partitions(size, random)
        cells: dict[Key, Cell] = {}
        found: dict[Key, search.Candidate] = {}
        solutions: dict[Key, Stats] = {}

        def keep(key: Key, candidate: search.Candidate) -> None:
            cells[key], found[key] = self._screened(key[0], candidate), candidate
            solutions[key] = self._solution(candidate.fit.mixture)

        for model in dict.fromkeys(self._first_twin(model, size) for model in self.models):
            if self._penalty(model, size) == math.inf:
                cells[model, size] = Cell(None, TOO_FEW)
                continue
            searcher, leaders = self.searches[model], sorted(found, key=lambda k: cells[k].rank)
            tried = starts + [solutions[k] for k in leaders[:_BORROWED]]
            steps = [searcher.run(stats.narrowed(model.layout), 1) for stats in tried]
            best = max(steps, key=lambda step: step.earned)
            keep((model, size), searcher.run(best, _SCREENING_STEPS, _SCREENING_TOLERANCE))
        if found:
            leader = min(found, key=lambda k: cells[k].rank)
            freest = max(found, key=lambda k: k[0].n_parameters(size, self.data.d))
            for key in dict.fromkeys([leader, freest]):
                plain = self.searches[key[0]].best_from(starts, random)
                keep(key, max(found[key], plain, key=lambda c: c.earned))
        return cells, solutions

    def _converged(self, model: CovarianceModel, start: Mixture) -> Cell:
        objective = self.objectives[model]
        start = start._replace(is_estimate=objective.regulariser.is_automatic)
        with suppress(IllDefinedError):
            fit = fitting.converge(self.data, objective, start, "auto", self.max_iter)
            return self._cell(model, fit, False)
        return Cell(None, SINGULAR)

    def _thorough(self, key: Key) -> tuple[Cell, Stats]:
        """Restarts, the solutions of the cells around it, repairs, and EM to the end."""
        (model, size), own = key, self.cells[key].fit
        searcher = self.searches[model]
        random = np.random.RandomState([self.seed, size, self.models.index(model)])
        assert own is not None
        cell = self._converged(model, own.mixture)
        if size == 1:
            return cell, self.solutions[key]
        others = sorted((k for k in self.solutions if k != key), key=lambda k: self.cells[k].rank)
        starts = [self.solutions[key], *[self.solutions[k] for k in others if k[1] == size][:4]]
        if smaller := self.solutions.get((self._first_twin(model, size - 1), size - 1)):
            axes = repair.long_axes(self.widest.update(smaller), random)
            starts += [repair.split(smaller, k, axes[k]) for k in np.arange(size - 1)[:, None]]
        groups = [starts, *(self._partitions(size, random) for _ in range(_RESTARTS))]
        best = max((searcher.best_from(group, random) for group in groups), key=lambda c: c.earned)
        if (new := self._converged(model, best.fit.mixture)).rank < cell.rank:
            return new, self._solution(best.fit.mixture)
        return cell, self.solutions[key]

    def _each(self, function: Callable[[Any], Any], items: list[Any]) -> Iterable[Any]:
        """On small data, cells share the cores; on large data, each pass does."""
        workers = 1 if self.sample.draws else min(threads.available(), len(items))
        if workers <= 1:
            yield from map(function, items)
            return

        def alone(item: Any) -> Any:
            with threads.limit(1):
                return function(item)

        pool = ThreadPoolExecutor(workers)
        try:
            yield from pool.map(alone, items)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def fit(self, report: Callable[[int], None]) -> dict[Key, Cell]:
        """Every cell, best first. `report` hears how many more have been fitted."""
        for cells, solutions in self._each(self._screen_row, self.possible[::-1]):
            self.cells |= cells
            self.solutions |= solutions
            report(len(self.models))
        for attempt in range(len(self.cells)):
            ranked = sorted(self.cells, key=lambda k: self.cells[k].rank)
            top = ranked[: _LEADERS if attempt < _ROUNDS else 1]
            model, size = top[0]
            top += [
                (self._first_twin(model, k), k) for k in (size - 1, size + 1) if k in self.possible
            ]
            if not (leaders := [k for k in dict.fromkeys(top) if self.cells[k].is_screened]):
                break
            for key, result in zip(leaders, list(self._each(self._thorough, leaders)), strict=True):
                self.cells[key], self.solutions[key] = result
        missing = Cell(None, "failed: more components than rows")
        table = {
            (model, size): self.cells.get((self._first_twin(model, size), size), missing)
            for size in self.sizes
            for model in self.models
        }
        winner = min(table.values(), key=lambda cell: cell.rank)
        for key, cell in table.items():
            if cell.value < winner.value:
                table[key] = cell._replace(reason=UNEARNED)
        return dict(sorted(table.items(), key=lambda item: (bool(item[1].reason), item[1].value)))
