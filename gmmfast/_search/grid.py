"""Fit a grid of covariance models and component counts, and rank the cells.

Every cell is screened by a short run from starts that it shares with the other models of its size.
Where the whole grid takes seconds, every cell then gets a search and EM to the end. The cells at
the top, and those beside the winner, get a thorough fit, until all have had one.
Options can tell twin models apart and tie components to their numbers, so with any of them every
cell gets a whole fit of its own instead.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from .._data import Summary
from .._em import TYPES, CovarianceModel, Problem, predictions, regulariser
from .._kernels import threads
from .._kernels.solver.candidates import SETTLING_STEPS
from .._model import DIAG, FULL, Stats
from . import moves, ranking
from .cells import SHORT_RUN, CellFitter, Choice, GridCell, Key
from .race import PASSES, Candidate, Race, Schedule, partitions_of
from .subsample import subsample

T = TypeVar("T")
U = TypeVar("U")
# One step from each start, and a short run from the best: the leaders then rank as they end.
_SCREENING = Schedule(
    n_views=0,
    trial_steps=1,
    settling_steps=0,
    repairs=0,
    final_steps=SHORT_RUN.max_iter,
    final_tol=SHORT_RUN.tol,
)
_RESTART = Schedule(final_steps=SETTLING_STEPS)
_FROM_STARTS = _RESTART._replace(n_views=0)
_BORROWED = 2  # solutions of other models that screening also tries
_LEADERS, _ROUNDS = 4, 3  # cells that get a thorough fit together; most times that happens
_RESTARTS = 2  # one search finds the stamps data's best four components 3 times in 4
_LAST_RESTARTS = 8  # for the leaders of a grid that is fitted whole
_OUT_OF_REACH = 10.0  # behind the leader, after a search: decisive, by Kass and Raftery (1995)
# Nats on the sample. A gap of g there has a standard error of about sqrt(2 g), so this is five.
_RULED_OUT = 50.0
_SLOW_AXES = 64  # columns, from which a cell that must find axes takes ten times as long as VVV
_THREADED_FROM = 400  # values in X. With fewer a cell is mostly Python, which threads cannot share
_WHOLE_GRID_WORK = 3e10  # multiply-adds: three seconds on two cores
_TIE, _RANK_TIE = 1e-4, 0.01  # the race's finest tolerance per row; the last digit of the table
COLLAPSED = "collapsed: it leads only by components on few rows, or narrower than the rounding"
HOPELESS = "out of reach: by VVV's likelihood, it cannot pay for its parameters"


def _best(runs: Race, schedule: Schedule, starts: list[Stats], restarts: int) -> Candidate:
    best = runs.read(runs.run(schedule, starts))
    for _ in range(restarts):
        if (record := runs.run(_RESTART)).adjusted > best.adjusted + _TIE:
            best = runs.read(record)
    return best


class Grid(CellFitter):
    def __init__(self, summary: Summary, choice: Choice, random: np.random.RandomState) -> None:
        super().__init__(summary, choice)
        self.layout = FULL if any(m.layout.is_square for m in self.models) else DIAG
        self.sample = subsample(summary, max(self.possible, default=1), self.layout, random)
        self.seed = int(random.randint(2**31))
        self.searched = {m: ranking.searched(problem) for m, problem in self.problems.items()}
        self.cells: dict[Key, GridCell] = {}
        self.solutions: dict[Key, Stats] = {}  # on the sample, in the widest layout
        self.is_whole = self._takes_seconds()
        # A number for reg_covar is not the search's, and a sample leaves ICL's entropy unsure.
        is_sure = self.sample.draws is None or self.criterion != "icl"
        self.ranks_on_sample = choice.reg_covar is None and is_sure

    def _searches_at_once(self, size: int) -> bool:
        """Screening picks two models for a search, so it would spare neither of two."""
        return size == 1 or len(set(self.equivalents[size].values())) <= 2

    def _uniforms(self, *key: int) -> np.ndarray:
        """They follow from the key alone, whichever thread asks."""
        return np.array([hash((self.seed, *key)) % 2**53 / 2**53])

    def _race(self, problem: Problem, size: int, *key: int) -> Race:
        return Race(problem, self.sample, size, self._uniforms(size, *key))

    def _is_slow(self, key: Key) -> bool:
        return key[0].has_axes and self.data.d >= _SLOW_AXES

    def _is_hopeless(self, key: Key, row: dict[Key, GridCell]) -> bool:
        """VVV holds every model. So a cell is less likely than VVV's by at least what chance gives
        the parameters that it lacks: one each on the criterion's scale, by Wilks's theorem."""
        (model, size) = key
        d = self.data.d
        free = TYPES["VVV"]
        if (known := row.get((free, size))) is None or known.fit is None:
            return False
        lacking = free.n_parameters(size, d) - model.n_parameters(size, d)
        saved = (
            predictions.criterion(self.criterion, 0, self.data.survey.evidence, lacking) - lacking
        )
        least = known.rank - saved - self._penalty(free, size) + self._penalty(model, size)
        return least > min(cell.rank for cell in row.values()) + _OUT_OF_REACH

    def _screened(self, model: CovarianceModel, candidate: Candidate) -> GridCell:
        (fit, adjusted) = candidate
        weight = self.data.survey.weight
        if not self.ranks_on_sample:
            return self._fitted(model, fit.mixture, True)
        cell = self._cell(model, fit, fit.bound * weight, (fit.bound - adjusted) * weight)
        return cell._replace(is_screened=True, is_thorough=False)

    def _screen_row(self, size: int) -> tuple[dict[Key, GridCell], dict[Key, Stats]]:
        """Every model at one size, each also trying the best solutions of the models before it.
        The leader and the freest model then get the search of a plain fit."""
        keys = [(model, size) for model in dict.fromkeys(self.equivalents[size].values())]
        if self.options_for:
            return {key: self._with_options(*key, self.seed) for key in keys}, {}
        cells = {
            key: GridCell(None, reason) for key in keys if (reason := self._undetermined(*key))
        }
        keys = sorted((key for key in keys if key not in cells), key=self._is_slow)
        found: dict[Key, Candidate] = {}
        solutions: dict[Key, Stats] = {}

        def enter(key: Key, schedule: Schedule, tried: list[Stats], restarts: int = 0) -> None:
            runs = self._race(self.searched[key[0]], size, 0)
            candidate = _best(runs, schedule, tried, restarts)
            if key not in found or candidate.adjusted > found[key].adjusted:
                cells[key] = self._screened(key[0], candidate)
                found[key] = candidate
                solutions[key] = candidate.fit.stats.widened(self.layout)
            cells[key] = cells[key]._replace(is_searched=schedule is not _SCREENING)

        if self._searches_at_once(size):
            for key in keys:
                restarts = _RESTARTS if size > 1 and self.is_whole else 0
                enter(key, _RESTART, list(solutions.values()), restarts)
            return cells, solutions
        if not keys:
            return cells, solutions
        starts = partitions_of(self.summary, self.layout, self.sample, size, self._uniforms(size))
        for key in keys:
            if self._is_slow(key) and self._is_hopeless(key, cells):
                cells[key] = GridCell(None, HOPELESS)
                continue
            leaders = sorted(found, key=lambda k: cells[k].rank)[:_BORROWED]
            enter(key, _SCREENING, starts + [solutions[k] for k in leaders])
        leader = min(found, key=lambda k: cells[k].rank)
        freest = max(found, key=lambda k: k[0].n_parameters(size, self.data.d))
        for key in dict.fromkeys([leader, freest]):
            enter(key, _FROM_STARTS, starts)
        return cells, solutions

    def _confirm(self) -> None:
        """All the rows rank the cells that the sample cannot rule out."""
        cells = {key: cell for key, cell in self.cells.items() if cell.is_screened}
        if not (cells and self.ranks_on_sample and self.sample.draws is not None):
            return
        leader = min(cells, key=lambda k: cells[k].rank)
        reach = cells[leader].rank + 2 * _RULED_OUT * self.data.survey.weight / self.sample.rows.n
        # The fit of all the rows lies halfway between the sample's, with and without its optimism.
        close = [key for key, cell in cells.items() if (cell.value + cell.rank) / 2 <= reach]
        for key in close:
            fit = cells[key].fit
            assert fit is not None
            found = self._fitted(key[0], fit.mixture, True)
            self.cells[key] = found._replace(is_searched=cells[key].is_searched)
        offset = self.cells[leader].rank - cells[leader].rank  # the sample's luck
        for key in cells.keys() - close:
            cell = cells[key]
            self.cells[key] = cell._replace(value=cell.value + offset, rank=cell.rank + offset)

    def _grown(self, key: Key) -> list[Stats]:
        """The solution with one component fewer, with its heaviest split."""
        if (smaller := self.solutions.get((key[0], key[1] - 1))) is None:
            return []
        objective = replace(self.searched[key[0]].objective, covariance=TYPES[self.layout.name])
        floor = regulariser.automatic(self.summary, self.layout)
        order = np.argsort(smaller.counts)
        halves = moves.halved(
            replace(objective, regulariser=floor, errors=None), smaller.take(order[-1:])
        )
        return [smaller.take(order[:-1]).joined(halves)]

    def _is_restarted(self, size: int) -> bool:
        """Whether screening has done all the searching that this size can use."""
        return size == 1 or (self._searches_at_once(size) and self.is_whole)

    def _thorough(self, restarts: int, key: Key) -> tuple[GridCell, Stats]:
        """Restarts, the solutions of the cells around it, repairs, and EM to the end."""
        (model, size) = key
        own = self.cells[key].fit
        assert own is not None
        if self._is_restarted(size):
            return self._fitted(model, own.mixture, False), self.solutions[key]
        others = sorted(
            (k for k in self.solutions if k[1] == size and k != key),
            key=lambda k: self.cells[k].rank,
        )
        starts = [self.solutions[k] for k in [key, *others[:_LEADERS]]] + self._grown(key)
        runs = self._race(self.searched[model], size, 1 + self.models.index(model), restarts)
        best = _best(runs, _FROM_STARTS, starts, restarts)
        cell = self._fitted(model, best.fit.mixture, False)
        is_worse = cell.rank > self.cells[key].rank + _RANK_TIE  # as a sample can make it
        if is_worse and (kept := self._fitted(model, own.mixture, False)).rank < cell.rank:
            return kept, self.solutions[key]
        return cell, best.fit.stats.widened(self.layout)

    def _each(self, function: Callable[[T], U], items: list[T]) -> Iterable[U]:
        """On small data, cells share the cores; on large data, each pass does."""
        is_small = self.sample.draws is None and self.data.n * self.data.d > _THREADED_FROM
        workers = min(threads.available(), len(items)) if is_small else 1
        return threads.each(function, items, workers)

    def _refit(self, keys: list[Key], restarts: int, is_last: bool) -> None:
        results = list(self._each(partial(self._thorough, restarts), keys))
        for key, (cell, solution) in zip(keys, results, strict=True):
            self.cells[key] = cell._replace(is_searched=True, is_thorough=is_last or not cell.fit)
            self.solutions[key] = solution

    def _simplify(self, winner: Key) -> bool:
        """The best simpler model of its size starts from the winner's maximum, which a sample may
        not show. Returns whether that gained."""
        size, fit = winner[1], self.cells[winner].fit
        simpler = [
            key
            for key in self.solutions
            if key[1] == size and self.n_parameters(*key) < self.n_parameters(*winner)
        ]
        if not (simpler and fit):
            return False
        key = min(simpler, key=lambda k: self.cells[k].rank)
        stats = fit.stats.widened(self.layout).narrowed(key[0].layout)
        start = self.searched[key[0]].objective.estimate(stats, None)
        cell = start and self._fitted(key[0], start, False)
        if not (cell and cell.rank < self.cells[key].rank - _RANK_TIE):
            return False
        self.cells[key] = cell
        return True

    def _takes_seconds(self) -> bool:
        work = 0
        for model, size in {(m, k) for k in self.possible for m in self.equivalents[k].values()}:
            estep, objective, _ = self.problems[model]
            program = estep.program(estep.stages, model.layout, model.layout.by_column)[0]
            work += self.data.n * program.row_work(size, self.data.d)
            work += objective.work(size, self.data.d)
        return PASSES * work < _WHOLE_GRID_WORK

    def fit(self, report: Callable[[int], None]) -> dict[Key, GridCell]:
        """Every cell, best first. `report` hears how many more have been fitted."""
        for row, solutions in self._each(self._screen_row, self.possible[::-1]):
            self.cells |= row
            self.solutions |= solutions
            report(len(self.models))
        self._confirm()
        for size in self.possible if self.is_whole else []:
            row_keys = [key for key in self.solutions if key[1] == size]
            self._refit(row_keys, _RESTARTS, self._is_restarted(size))
        for attempt in range(len(self.cells)):
            ranked = sorted(self.cells, key=lambda k: (self.cells[k].rank, self.cells[k].value))
            top = ranked[: _LEADERS if attempt < _ROUNDS else 1]
            model, size = top[0]
            top += [
                (self.equivalents[k][model], k) for k in (size - 1, size + 1) if k in self.possible
            ]
            reach = self.cells[top[0]].rank + _OUT_OF_REACH
            cells = {k: self.cells[k] for k in top if not self.cells[k].is_thorough}
            if leaders := [k for k, c in cells.items() if c.rank <= reach or not c.is_searched]:
                self._refit(leaders, _LAST_RESTARTS if self.is_whole else _RESTARTS, True)
            elif not self._simplify(top[0]):
                break
        for key, cell in self.cells.items():
            if cell.fit and not cell.is_screened:
                fit = cell.fit.reviewed(self.objective(*key))
                self.cells[key] = cell._replace(fit=fit, value=cell.value + 2 * fit.optimism)
        missing = GridCell(None, "failed: more components than rows")
        table = {
            (model, size): self.cells.get((self.equivalents[size][model], size), missing)
            for size in self.sizes
            for model in self.models
        }
        winner = min(table.values(), key=lambda cell: (cell.rank, cell.value))
        for key, cell in table.items():
            if cell.value < winner.value and not cell.is_screened:
                table[key] = cell._replace(reason=COLLAPSED)
        order = {key: (bool(c.reason), c.is_screened, c.value) for key, c in table.items()}
        return {key: table[key] for key in sorted(table, key=order.__getitem__)}
