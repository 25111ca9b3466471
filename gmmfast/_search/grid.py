"""Fit a grid of covariance models and component counts, and rank the cells.

Every cell is screened by a short run from starts that it shares with the other models of its size.
The cells at the top, and those beside the winner, then get a thorough fit, until all have had one.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from .._data.columns import Summary
from .._em import loop, predictions, regulariser
from .._em.covariance import TYPES, CovarianceModel
from .._em.loop import Fit
from .._em.objective import Objective
from .._em.passes import overall
from .._em.problem import Problem
from .._em.stopping import Accelerated
from .._kernels import threads
from .._model.layout import DIAG, FULL, IllDefinedError
from .._model.mixture import Mixture
from .._model.stats import Stats
from . import moves, race, ranking
from .fit import Settings, converge
from .subsample import subsample

T = TypeVar("T")
U = TypeVar("U")
_SCREENING_STEPS, _SCREENING_TOLERANCE = 15, 2e-3
_BORROWED = 2  # solutions of other models that screening also tries
_LEADERS, _ROUNDS = 4, 3  # cells that get a thorough fit together; most times that happens
_RESTARTS = 2
UNEARNED = "collapsed: it leads only by components on few rows, or narrower than the rounding"
TOO_FEW = "undetermined: too many parameters for so few values"
SINGULAR = "failed: a covariance is singular"

Key = tuple[CovarianceModel, int]


class Cell(NamedTuple):
    fit: Fit | None
    reason: str  # why it cannot win, or ""
    log_likelihood: float = math.nan
    value: float = math.inf  # of the criterion
    rank: float = math.inf  # the same, with the likelihood that the fit has earned
    is_screened: bool = False  # it had a short run only


def _canonical_name(model: CovarianceModel, n_components: int, d: int) -> str:
    """Models with the same canonical name are the same model at this size."""
    name = model.name.replace("V", "E") if n_components == 1 else model.name
    return name[0] if d == 1 else name


class Choice(NamedTuple):
    """What to choose among, and how."""

    models: list[CovarianceModel]
    sizes: list[int]
    criterion: str
    reg_covar: float | None
    max_iter: int


class Grid:
    def __init__(self, summary: Summary, choice: Choice, random: np.random.RandomState) -> None:
        self.models, self.sizes, self.criterion, reg_covar, self.max_iter = choice
        self.data = summary.source
        self.layout = FULL if any(m.layout.is_square for m in self.models) else DIAG
        self.possible = [size for size in self.sizes if size <= self.data.size]
        self.sample = subsample(summary, max(self.possible, default=1), self.layout, random)
        self.seed = int(random.randint(2**31))
        self.problems = {
            m: Problem.of(summary, Objective(m, regulariser.choose(reg_covar, summary, m.layout)))
            for m in self.models
        }
        self.races = {m: race.Race(problem, self.sample) for m, problem in self.problems.items()}
        self.widest = Objective(
            TYPES[self.layout.name], regulariser.automatic(summary, self.layout)
        )
        self.cells: dict[Key, Cell] = {}
        self.solutions: dict[Key, Stats] = {}  # on the sample, in the widest layout

    def _first_equivalent(self, model: CovarianceModel, size: int) -> CovarianceModel:
        name = _canonical_name(model, size, self.data.d)
        return next(m for m in self.models if _canonical_name(m, size, self.data.d) == name)

    def _partitions(self, size: int, random: np.random.RandomState) -> list[Stats]:
        if size == 1:
            return [overall(self.sample.views[0], self.layout)]
        return list(race.partitions(self.sample, size, self.layout, random))

    def _solution(self, mixture: Mixture) -> Stats:
        return self.races[self.models[0]].problem.estep.accumulate(mixture, self.layout)

    def _penalty(self, model: CovarianceModel, size: int) -> float:
        count = model.n_parameters(size, self.data.d)
        return ranking.small_sample_penalty(count, self.data.survey.weight, self.data.d)

    def _cell(self, model: CovarianceModel, fit: Fit, is_screened: bool) -> Cell:
        size, weight = len(fit.mixture.weights), self.data.survey.weight
        answers = dict.fromkeys([predictions.LIKELIHOOD, predictions.answer_for(self.criterion)])
        totals = [predictions.total(self.data, predictions.Query(fit.mixture, a)) for a in answers]
        count = model.n_parameters(size, self.data.d)
        value = predictions.criterion(self.criterion, totals[-1], weight, count)
        unearned = max(ranking.unearned_by(self.races[model].whole, fit), 0.0)
        rank = value + 2 * unearned + self._penalty(model, size)
        return Cell(fit, "", totals[0], value, rank, is_screened)

    def _screened(self, model: CovarianceModel, candidate: race.Candidate) -> Cell:
        """The candidate under the user's regulariser, on all the rows."""
        problem, fit = self.problems[model], candidate.fit
        try:
            if self.sample.draws or not problem.objective.regulariser.clamps:
                start = fit.mixture._replace(is_estimate=False)
                fit = loop.run(problem, start, Accelerated(_SCREENING_TOLERANCE), _SCREENING_STEPS)
        except IllDefinedError:
            return Cell(None, SINGULAR)
        return self._cell(model, fit._replace(converged=False), True)

    def _screen_row(self, size: int) -> tuple[dict[Key, Cell], dict[Key, Stats]]:
        """Every model at one size, each also trying the best solutions of the models before it.
        The leader and the freest model then get the search of a plain fit."""
        random = np.random.RandomState([self.seed, size])
        starts = self._partitions(size, random)
        cells: dict[Key, Cell] = {}
        found: dict[Key, race.Candidate] = {}
        solutions: dict[Key, Stats] = {}

        def keep(key: Key, candidate: race.Candidate) -> None:
            cells[key], found[key] = self._screened(key[0], candidate), candidate
            solutions[key] = self._solution(candidate.fit.mixture)

        for model in dict.fromkeys(self._first_equivalent(model, size) for model in self.models):
            if self._penalty(model, size) == math.inf:
                cells[model, size] = Cell(None, TOO_FEW)
                continue
            runs, leaders = self.races[model], sorted(found, key=lambda k: cells[k].rank)
            tried = starts + [solutions[k] for k in leaders[:_BORROWED]]
            steps = [runs.run(stats.narrowed(model.layout), 1) for stats in tried]
            best = max(steps, key=lambda step: step.earned)
            keep((model, size), runs.run(best, _SCREENING_STEPS, _SCREENING_TOLERANCE))
        if found:
            leader = min(found, key=lambda k: cells[k].rank)
            freest = max(found, key=lambda k: k[0].n_parameters(size, self.data.d))
            for key in dict.fromkeys([leader, freest]):
                plain = self.races[key[0]].best_from(starts, random)
                keep(key, max(found[key], plain, key=lambda c: c.earned))
        return cells, solutions

    def _converged(self, model: CovarianceModel, start: Mixture) -> Cell:
        problem = self.problems[model]
        start = start._replace(is_estimate=problem.objective.regulariser.clamps)
        with suppress(IllDefinedError):
            fit = converge(problem, start, Settings(len(start.weights), max_iter=self.max_iter))
            return self._cell(model, fit, False)
        return Cell(None, SINGULAR)

    def _thorough(self, key: Key) -> tuple[Cell, Stats]:
        """Restarts, the solutions of the cells around it, repairs, and EM to the end."""
        (model, size), own = key, self.cells[key].fit
        runs = self.races[model]
        random = np.random.RandomState([self.seed, size, self.models.index(model)])
        assert own is not None
        cell = self._converged(model, own.mixture)
        if size == 1:
            return cell, self.solutions[key]
        others = sorted((k for k in self.solutions if k != key), key=lambda k: self.cells[k].rank)
        starts = [self.solutions[key], *[self.solutions[k] for k in others if k[1] == size][:4]]
        if smaller := self.solutions.get((self._first_equivalent(model, size - 1), size - 1)):
            axes = moves.long_axes(self.widest.update(smaller), random)
            starts += [moves.split(smaller, k, axes[k]) for k in np.arange(size - 1)[:, None]]
        groups = [starts, *(self._partitions(size, random) for _ in range(_RESTARTS))]
        best = max((runs.best_from(group, random) for group in groups), key=lambda c: c.earned)
        if (new := self._converged(model, best.fit.mixture)).rank < cell.rank:
            return new, self._solution(best.fit.mixture)
        return cell, self.solutions[key]

    def _each(self, function: Callable[[T], U], items: list[T]) -> Iterable[U]:
        """On small data, cells share the cores; on large data, each pass does."""
        workers = 1 if self.sample.draws else min(threads.available(), len(items))
        if workers <= 1:
            yield from map(function, items)
            return

        def alone(item: T) -> U:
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
                (self._first_equivalent(model, k), k)
                for k in (size - 1, size + 1)
                if k in self.possible
            ]
            if not (leaders := [k for k in dict.fromkeys(top) if self.cells[k].is_screened]):
                break
            for key, result in zip(leaders, list(self._each(self._thorough, leaders)), strict=True):
                self.cells[key], self.solutions[key] = result
        missing = Cell(None, "failed: more components than rows")
        table = {
            (model, size): self.cells.get((self._first_equivalent(model, size), size), missing)
            for size in self.sizes
            for model in self.models
        }
        winner = min(table.values(), key=lambda cell: cell.rank)
        for key, cell in table.items():
            if cell.value < winner.value:
                table[key] = cell._replace(reason=UNEARNED)
        return dict(sorted(table.items(), key=lambda item: (bool(item[1].reason), item[1].value)))
