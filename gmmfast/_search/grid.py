"""Fit a grid of covariance models and sizes, by successive halving (Jamieson and Talwalkar, 2016).

Every cell gets a first fit. The cells that can still win get a better one, until none is left.

| effort | fit |
|---|---|
| `SAMPLED` | a rough fit of a sample, from the best solution of its size |
| `ROUGH` | the same on all the rows |
| `DEFAULT` | the default fit, which also tries that solution. A cheap grid begins here |
| `RESTARTED` | the same, with restarts |
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from .._data import Summary
from .._em import TYPES, CovarianceModel, Fit, Problem, Query, predictions
from .._em.objective import SEARCH_STEPS
from .._kernels import threads
from .._model import DIAG, FULL, IllDefinedError, Stats
from . import automatic, choosing, fit, ranking
from .fit_settings import Settings, Start
from .subsample import subsample

T = TypeVar("T")
U = TypeVar("U")
Key = tuple[CovarianceModel, int]

SAMPLED, ROUGH, DEFAULT, RESTARTED = range(4)
_OUT_OF_REACH = 10.0  # behind the leader: decisive, by Kass and Raftery (1995)
# Nats on the sample. A gap of g there has a standard error of about sqrt(2 g), so this is five.
_RULED_OUT = 50.0
_RESTARTS = 8  # one search finds the best four components of the stamps data 3 times in 4
_CHEAP_WORK = 3e10  # multiply-adds: three seconds on two cores
_SLOW_AXES = 64  # columns, from which a cell that must find axes takes ten times as long as VVV
_ROWS_PER_AXIS = 4  # of a component. From fewer, the axes are mostly chance
_THREADED_FROM = 400  # values in X. With fewer a cell is mostly Python, which threads cannot share

SINGULAR = "failed: a covariance is singular"
COLLAPSED = "collapsed: it leads only by components on few rows, or narrower than the rounding"
HOPELESS = "out of reach: it cannot pay for the parameters of its axes"


class GridCell(NamedTuple):
    fit: Fit | None
    reason: str = ""  # why it cannot win
    log_likelihood: float = math.nan
    value: float = math.inf  # of the criterion
    rank: float = math.inf  # see `choosing.rank`
    effort: int = RESTARTED

    @property
    def is_screened(self) -> bool:
        return self.effort < DEFAULT


class Choice(NamedTuple):
    """What to choose among, and how."""

    models: list[CovarianceModel]
    sizes: list[int]
    criterion: str
    max_iter: int
    # A cell for which this raises ValueError has the message as its reason.
    problem_for: Callable[[CovarianceModel, int], Problem]
    # Options tell twin models apart and tie components to their numbers, so cells share nothing.
    has_options: bool = False


class Grid:
    def __init__(self, summary: Summary, choice: Choice, random: np.random.RandomState) -> None:
        self.summary, self.choice, self.data = summary, choice, summary.source
        self.sizes = [size for size in choice.sizes if size <= self.data.size]
        self.twins = {size: self._twins(size) for size in choice.sizes}
        self.layout = FULL if any(model.layout.is_square for model in choice.models) else DIAG
        self.random = copy.deepcopy(random)  # each cell starts as a fit of its own would
        self.problems: dict[Key, Problem] = {}
        self.cells: dict[Key, GridCell] = {}
        self.is_cheap = self._work() < _CHEAP_WORK
        self.sample = summary
        if not (self.is_cheap or choice.has_options):
            self.sample = subsample(summary, self.sizes[-1], self.layout)

    def _twins(self, size: int) -> dict[CovarianceModel, CovarianceModel]:
        """Map each model to the first that is the same model at this size."""
        firsts: dict[str, CovarianceModel] = {}
        twins = {}
        for model in self.choice.models:
            name = model.name.replace("V", "E") if size == 1 else model.name
            name = name[0] if self.data.d == 1 else name
            twins[model] = model if self.choice.has_options else firsts.setdefault(name, model)
        return twins

    def _work(self) -> float:
        """Return the rough multiply-adds of a default fit of every cell."""
        n, d = self.data.n, self.data.d
        keys = {(model, size) for size in self.sizes for model in self.twins[size].values()}
        by_row = sum(size * (d * d * m.layout.is_square + 4 * d + 24) for m, size in keys)
        return automatic.PASSES * (n * by_row + sum(m.work(size, d) for m, size in keys))

    def n_parameters(self, model: CovarianceModel, size: int) -> int:
        problem = self.problems.get((self.twins[size][model], size))
        return (problem.objective if problem else model).n_parameters(size, self.data.d)

    def _obstacle(self, key: Key, row: dict[Key, GridCell]) -> str:
        """Return why a cell is not worth fitting, if it is not."""
        (model, size), rows, d = key, self.data.survey.evidence, self.data.d
        try:
            self.problems[key] = self.choice.problem_for(model, size)
        except ValueError as error:
            return f"refused: {error}"
        least = min(each.n_parameters(self.choice.sizes[0], d) for each in self.choice.models)
        is_simplest = model.n_parameters(size, d) == least
        if not (is_simplest or choosing.has_values(self.n_parameters(*key), rows, d)):
            return choosing.TOO_FEW_VALUES
        has_rows = choosing.has_rows(model, size, self.data.size, d)
        if not (has_rows or self.problems[key].objective.has_prior):
            return choosing.TOO_FEW_ROWS
        return HOPELESS if self._is_slow(model) and self._is_hopeless(key, row) else ""

    def _is_slow(self, model: CovarianceModel) -> bool:
        """Such a model comes last, when the others may have put it out of reach."""
        return model.has_axes and self.data.d >= _SLOW_AXES

    def _is_hopeless(self, key: Key, row: dict[Key, GridCell]) -> bool:
        """Return whether a model that must find axes cannot win.

        VVV holds every model. So a cell is less likely than VVV's by at least what chance gives the
        parameters that it lacks: half a nat each, by Wilks's theorem.
        """
        if self.summary.observations < _ROWS_PER_AXIS * key[1] * self.data.d:
            return True
        free = TYPES["VVV"], key[1]
        if not (known := row.get(free)) or not known.fit:
            return False
        count, rows = self.n_parameters(*key), self.data.survey.evidence
        total = known.log_likelihood - (self.n_parameters(*free) - count) / 2
        value = predictions.criterion(self.choice.criterion, total, rows, count)
        least = choosing.rank(value, 0.0, count, rows, self.data.d)
        return bool(least > min(cell.rank for cell in row.values()) + _OUT_OF_REACH)

    def _scored(self, key: Key, problem: Problem, found: Fit, effort: int) -> GridCell:
        data, name, count = problem.source, self.choice.criterion, self.n_parameters(*key)
        total = found.bound * data.survey.weight
        if effort >= DEFAULT:
            total = predictions.total(data, Query(found.mixture, predictions.LIKELIHOOD))
        scored, optimism = total, ranking.optimism_of(problem, found)
        if name == "icl":
            scored = predictions.total(data, Query(found.mixture, predictions.LABELLED_LIKELIHOOD))
        # Each parameter gains half a nat by chance. On a sample, that gain must not be scaled up.
        factor = self.data.survey.weight / data.survey.weight
        total, scored = (factor * each - (factor - 1) * count / 2 for each in (total, scored))
        rows = self.data.survey.evidence
        value = float(predictions.criterion(name, scored, rows, count))
        rank = float(choosing.rank(value, factor * optimism, count, rows, data.d))
        return GridCell(found, "", total, value, rank, effort)

    def _fitted(self, key: Key, effort: int, solutions: list[Stats], searches: bool) -> GridCell:
        """Fit a cell from the first of some solutions of its size, or search and try them all."""
        model, size = key
        problem = self.problems[key]
        if effort < DEFAULT:
            rough = problem.objective.changed(cold_steps=SEARCH_STEPS)
            problem = Problem.of(self.sample if effort == SAMPLED else self.summary, rough)
        weight = problem.source.survey.weight
        solutions = [each.widened(self.layout).scaled(weight / each.weight) for each in solutions]
        start = (
            Start(rivals=solutions) if searches else Start.at(solutions[0].narrowed(model.layout))
        )
        settings = Settings(size, start, max_iter=self.choice.max_iter, is_rough=effort < DEFAULT)
        if effort == RESTARTED and self.is_cheap:
            settings = settings._replace(n_init=_RESTARTS)
        try:
            found = fit.fit(problem, settings, copy.deepcopy(self.random))
        except IllDefinedError:
            return GridCell(None, SINGULAR)
        return self._scored(key, problem, found, effort)

    def _best_solution(self, cells: dict[Key, GridCell], size: int) -> list[Stats]:
        fitted = [cell for key, cell in cells.items() if key[1] == size and cell.fit]
        best = min(fitted, key=lambda cell: cell.rank, default=None)
        return [best.fit.stats] if best and best.fit and not self.choice.has_options else []

    def _first_fits(self, size: int) -> dict[Key, GridCell]:
        """Fit every model of one size. The simplest and the freest search first, for the rest."""
        models = sorted(set(self.twins[size].values()), key=self.choice.models.index)
        by_count = sorted(models, key=lambda model: model.n_parameters(size, self.data.d))
        effort = ROUGH if self.sample.draws is None else SAMPLED
        if self.is_cheap or self.choice.has_options:
            effort = DEFAULT
        row: dict[Key, GridCell] = {}
        n_searched = 0
        order = dict.fromkeys([by_count[0], *by_count[::-1]])
        for model in sorted(order, key=self._is_slow):
            if reason := self._obstacle((model, size), row):
                row[model, size] = GridCell(None, reason)
                continue
            solutions = self._best_solution(row, size)
            searches = effort == DEFAULT or n_searched < 2 or not solutions
            row[model, size] = self._fitted((model, size), effort, solutions, searches)
            n_searched += 1
        return {(model, size): row[model, size] for model in models}

    def _refitted(self, key: Key) -> GridCell:
        """Return a cell's fit at the next effort, or its present one if that stays the better."""
        cell = self.cells[key]
        assert cell.fit
        if cell.effort == SAMPLED:
            return self._fitted(key, ROUGH, [cell.fit.stats], False)
        others = [
            each for each in self._best_solution(self.cells, key[1]) if each is not cell.fit.stats
        ]
        better = self._fitted(key, RESTARTED, [cell.fit.stats, *others], True)
        is_kept = cell.effort == DEFAULT and cell.rank < better.rank
        return cell._replace(effort=RESTARTED) if is_kept else better

    def _contenders(self) -> list[Key]:
        """Return the cells that more effort could make the winner."""
        leader, best = min(self.cells.items(), key=lambda item: (item[1].rank, item[1].value))
        factor = self.data.survey.weight / self.sample.source.survey.weight
        close = best.rank + 2 * _RULED_OUT * factor
        if keys := [k for k, c in self.cells.items() if c.effort == SAMPLED and c.rank <= close]:
            return keys
        if self.choice.has_options:
            return []
        # One search may have missed a maximum altogether, so those beside the leader count too.
        beside = [(self.twins[k][leader[0]], k) for k in self.sizes if abs(k - leader[1]) == 1]
        return [
            key
            for key, cell in self.cells.items()
            if cell.effort < RESTARTED and (cell.rank <= best.rank + _OUT_OF_REACH or key in beside)
        ]

    def _each(self, function: Callable[[T], U], items: list[T]) -> Iterable[U]:
        """On small data, cells share the cores. On large data, each pass does."""
        is_small = self.sample.draws is None and self.data.n * self.data.d > _THREADED_FROM
        return threads.each(
            function, items, min(threads.available(), len(items)) if is_small else 1
        )

    def fit(self, report: Callable[[int], None]) -> dict[Key, GridCell]:
        """Return every cell, best first. `report` hears how many more have been fitted."""
        for row in self._each(self._first_fits, self.sizes[::-1]):
            self.cells = row | self.cells
            report(len(self.choice.models))
        while keys := self._contenders():
            self.cells |= dict(zip(keys, list(self._each(self._refitted, keys)), strict=True))
        return self._table()

    def _table(self) -> dict[Key, GridCell]:
        for key, cell in self.cells.items():
            if cell.fit and not cell.is_screened:
                found = cell.fit.reviewed(self.problems[key].objective)
                self.cells[key] = cell._replace(fit=found, value=cell.value + 2 * found.optimism)
        missing = GridCell(None, "failed: more components than rows")
        table = {
            (model, size): self.cells.get((twin, size), missing)
            for size in self.choice.sizes
            for model, twin in self.twins[size].items()
        }
        winner = min(table.values(), key=lambda cell: (cell.rank, cell.value))
        for key, cell in table.items():
            if cell.value < winner.value and not cell.is_screened:
                table[key] = cell._replace(reason=COLLAPSED)
        order = {key: (bool(c.reason), c.is_screened, c.value) for key, c in table.items()}
        return {key: table[key] for key in sorted(table, key=order.__getitem__)}
