"""Fit a grid of covariance models and component counts, and rank the cells.

Every cell gets a quick fit from starts that it shares with the other models of its size. The
cells at the top then get a thorough one, until all of the top have had it.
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
from .mixture import ILL_DEFINED, IllDefinedError, Mixture, diagonals
from .pace import Accelerated
from .passes import accumulate, overall
from .starts import search
from .stats import Stats
from .updates import regulariser
from .updates.covariance import CovarianceModel
from .updates.likelihood import Likelihood

_QUICK_STEPS, _QUICK_TOLERANCE = 15, 2e-3
_BORROWED = 2  # solutions of other models that a quick fit also tries
_LEADERS, _ROUNDS = 4, 3  # cells that get a thorough fit together; most times that happens
_RESTARTS = 2
COLLAPSED = "collapsed: only the regulariser holds up a component"
ROUNDED = "collapsed: it wins only by components narrower than the data's rounding"

Key = tuple[CovarianceModel, int]


class Cell(NamedTuple):
    fit: em.Fit | None
    reason: str  # why it cannot win, or ""
    log_likelihood: float = math.nan
    value: float = math.inf  # of the criterion
    ripple: float = 0.0  # see `_ripple`

    @property
    def rank(self) -> tuple[bool, float]:
        return bool(self.reason), self.value + 2 * self.ripple


def _twin_name(model: CovarianceModel, n_components: int, d: int) -> str:
    """Models with the same twin name are the same model at this size."""
    name = model.name.replace("V", "E") if n_components == 1 else model.name
    return name[0] if d == 1 else name


def _ripple(mixture: Mixture, steps: np.ndarray) -> float:
    """Log-likelihood per row that components gain by being narrow on a grid of rounded values.

    On a grid of step h, a Gaussian's densities sum to up to (1 + 2 sum over m of
    exp(-2 (pi m sd / h)^2)) / h, where probabilities would sum to 1.
    """
    ratios = np.maximum(1 / (diagonals(mixture.factors) * steps), 1e-150)
    waves = np.exp(-2 * (np.pi * np.minimum(ratios, 9)[..., None] * np.arange(1, 5)) ** 2)
    sums = np.maximum(1 + 2 * waves.sum(2), 1 / (math.sqrt(2 * math.pi) * ratios))
    return float((mixture.weights[:, None] * np.log(sums)).sum())


class Grid:
    def __init__(
        self, data: Source, models: list[CovarianceModel], sizes: list[int], criterion: str,
        reg_covar: float | str, max_iter: int, random: np.random.RandomState,
    ) -> None:  # fmt: skip
        self.data, self.models, self.sizes = data, models, sizes
        self.criterion, self.max_iter = criterion, max_iter
        self.layout = "full" if any(m.layout in ("full", "tied") for m in models) else "diag"
        self.possible = [size for size in sizes if size <= data.size]
        self.rows = search.sample_for(data, max(self.possible, default=1), self.layout, random)
        self.is_sample = self.rows.size < data.size
        self.described, self.seed = columns.describe(data), int(random.randint(2**31))
        self.objectives = {
            m: Likelihood(m, regulariser.choose(reg_covar, data, m.layout)) for m in models
        }
        gaps = np.diff(np.sort(self.rows.X, axis=0), axis=0)
        is_gap = gaps > 1e-9 * self.described.scales
        self.steps = np.minimum(
            gaps.min(0, initial=np.inf, where=is_gap), 3 * self.described.scales
        )
        self.cells: dict[Key, Cell] = {}
        self.solutions: dict[Key, Stats] = {}  # on the sample, in the widest layout

    def _first_twin(self, model: CovarianceModel, size: int) -> CovarianceModel:
        name = _twin_name(model, size, self.data.d)
        return next(m for m in self.models if _twin_name(m, size, self.data.d) == name)

    def _searcher(self, model: CovarianceModel) -> search.Search:
        return search.Search(self.rows, self.objectives[model], self.described)

    def _partitions(self, size: int, random: np.random.RandomState) -> list[Stats]:
        if size == 1:
            return [overall(columns.without_gaps(self.rows), self.layout)]
        found = search.partitions(self.rows, size, self.described, random)
        return [search.partition_stats(labelled, size, self.layout) for labelled in found]

    def value(
        self, criterion: str, model: CovarianceModel, mixture: Mixture
    ) -> tuple[float, float]:
        """The criterion, and the log-likelihood that it was made from."""
        kind = "labelled likelihood" if criterion == "icl" else "likelihood"
        total = predictions.total(self.data, predictions.Question(mixture, kind))
        count = model.n_parameters(*mixture.means.shape)
        return predictions.criterion(criterion, total, self.data.survey.weight, count), total

    def _cell(self, model: CovarianceModel, fit: em.Fit) -> Cell:
        objective = self.objectives[model]
        if not objective.regulariser.floor[0]:  # collapse shows only against a regulariser
            objective = Likelihood(model, regulariser.choose("auto", self.data, model.layout))
            assert fit.stats is not None
            probe = fit._replace(mixture=objective.estimate(fit.stats, fit.mixture))
        else:
            probe = fit
        value, total = self.value(self.criterion, model, fit.mixture)
        if self.criterion == "icl":
            total = self.value("bic", model, fit.mixture)[1]
        ripple = _ripple(fit.mixture, self.steps) * self.data.survey.weight
        return Cell(fit, COLLAPSED * bool(probe.collapsed(objective).any()), total, value, ripple)

    def _likeliest(self, model: CovarianceModel, starts: list[Stats]) -> Stats:
        """One step on from the start that is most likely under this model, and not collapsing."""
        objective, steps = self._searcher(model).objective, []
        for stats in starts:
            if (mixture := objective.estimate(stats.narrowed(model.layout), None)).is_valid:
                stats = accumulate(self.rows, mixture)
                steps.append((np.max(mixture.held) < 0.5, stats.log_likelihood, stats))
        if not steps:
            raise IllDefinedError(ILL_DEFINED)
        return max(steps, key=lambda step: step[:2])[2]

    def _race(self, model: CovarianceModel, starts: list[Stats]) -> search.Candidate:
        """The most promising start after a few steps."""
        searcher, candidates = self._searcher(model), []
        for stats in starts:
            with suppress(IllDefinedError):
                candidates.append(searcher.run(stats.narrowed(model.layout), 4))
        if not candidates:
            raise IllDefinedError(ILL_DEFINED)
        return min(candidates, key=lambda c: (c.collapsed, -c.fit.bound))

    def _quick_row(self, size: int) -> tuple[dict[Key, Cell], dict[Key, Stats]]:
        """Every model at one size, each also trying the best solutions of the models before it."""
        starts = self._partitions(size, np.random.RandomState([self.seed, size]))
        cells: dict[Key, Cell] = {}
        solutions: dict[Key, Stats] = {}
        for model in dict.fromkeys(self._first_twin(model, size) for model in self.models):
            sound = sorted(
                (k for k in solutions if not cells[k].reason), key=lambda k: cells[k].value
            )
            try:
                best = self._likeliest(model, starts + [solutions[k] for k in sound[:_BORROWED]])
                fit = self._searcher(model).run(best, _QUICK_STEPS, _QUICK_TOLERANCE).fit
                solution = accumulate(self.rows, fit.mixture, self.layout)
                if self.is_sample:
                    pace = Accelerated(_QUICK_TOLERANCE)
                    fit = em.run(self.data, self.objectives[model], fit.mixture, pace, _QUICK_STEPS)
                cells[model, size], solutions[model, size] = self._cell(model, fit), solution
            except IllDefinedError:
                cells[model, size] = Cell(None, "failed: a covariance is singular")
        return cells, solutions

    def _thorough(self, key: Key) -> tuple[Cell, Stats]:
        """Restarts, the solutions of the cells around it, repairs, and EM to the end."""
        (model, size), objective = key, self.objectives[key[0]]
        searcher, own = self._searcher(model), self.cells[key].fit
        random = np.random.RandomState([self.seed, size, self.models.index(model)])
        assert own is not None
        cell = self._cell(model, own)
        with suppress(IllDefinedError):
            own = fitting.converge(self.data, objective, own.mixture, "auto", self.max_iter)
            cell = self._cell(model, own)
        if size == 1:
            return cell, self.solutions[key]
        others = sorted((k for k in self.solutions if k != key), key=lambda k: self.cells[k].rank)
        starts = [self.solutions[k] for k in others if k[1] == size][:4]
        starts += [self.solutions[key]]
        for _ in range(_RESTARTS):
            starts += self._partitions(size, random)
        with suppress(IllDefinedError):
            best = searcher.settle(self._race(model, starts))
            best = searcher.repaired(best, random)
            fit = fitting.converge(self.data, objective, best.fit.mixture, "auto", self.max_iter)
            if (new := self._cell(model, fit)).rank < cell.rank:
                return new, accumulate(self.rows, fit.mixture, self.layout)
        return cell, self.solutions[key]

    def _each(self, function: Callable[[Any], Any], items: list[Any]) -> Iterable[Any]:
        """On small data, cells share the cores; on large data, each pass does."""
        workers = 1 if self.is_sample else min(threads.available(), len(items))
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
        for cells, solutions in self._each(self._quick_row, self.possible[::-1]):
            self.cells |= cells
            self.solutions |= solutions
            report(len(self.models))
        done: set[Key] = set()
        for attempt in range(len(self.cells)):
            ranked = sorted(
                (k for k, c in self.cells.items() if not c.reason), key=lambda k: self.cells[k].rank
            )
            leaders = [k for k in ranked[: _LEADERS if attempt < _ROUNDS else 1] if k not in done]
            if not leaders:
                break
            for key, result in zip(leaders, list(self._each(self._thorough, leaders)), strict=True):
                self.cells[key], self.solutions[key] = result
            done.update(leaders)
        missing = Cell(None, "failed: more components than rows")
        table = {
            (model, size): self.cells.get((self._first_twin(model, size), size), missing)
            for size in self.sizes
            for model in self.models
        }
        winner = min(table.values(), key=lambda cell: cell.rank)
        for key, cell in table.items():
            if not cell.reason and cell.value < winner.value:
                table[key] = cell._replace(reason=ROUNDED)
        return dict(sorted(table.items(), key=lambda item: (bool(item[1].reason), item[1].value)))
