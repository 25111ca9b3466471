"""One cell of a grid: a covariance model at one size, its fit of all the rows, and its rank."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data import Summary
from .._em import (
    CovarianceModel,
    Fit,
    ModelOptions,
    Objective,
    Problem,
    Stopping,
    loop,
    predictions,
    regulariser,
)
from .._em.objective import Tails
from .._kernels.solver import criteria
from .._model import IllDefinedError, Mixture
from . import ranking
from .fit import Settings, best_fit, converge

SHORT_RUN = Stopping(2e-3, 15, False)  # that screens a cell
TOO_FEW = "undetermined: too many parameters for so few values"
TOO_FEW_ROWS = "undetermined: too few rows to give each component its covariance"
SINGULAR = "failed: a covariance is singular"

Key = tuple[CovarianceModel, int]


class GridCell(NamedTuple):
    fit: Fit | None
    reason: str  # why it cannot win, or ""
    log_likelihood: float = math.nan
    value: float = math.inf  # of the criterion
    rank: float = math.inf  # the same, with the adjusted likelihood
    is_screened: bool = False  # it had a short run only
    is_searched: bool = False  # that came after the search of a plain fit
    is_thorough: bool = True  # nothing more would be tried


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
    # A cell for which this raises ValueError has the message as its reason.
    options_for: Callable[[CovarianceModel, int], ModelOptions | None] | None = None
    tails: Tails | None = None


class CellFitter:
    def __init__(self, summary: Summary, choice: Choice) -> None:
        self.models, self.sizes, self.criterion, reg_covar, self.max_iter = choice[:5]
        self.options_for = choice.options_for
        self.summary = summary
        self.data = summary.source
        self.possible = [size for size in self.sizes if size <= self.data.size]
        self.equivalents = {size: self._equivalents(size) for size in self.sizes}
        used = dict.fromkeys(m for size in self.possible for m in self.equivalents[size].values())
        floors = {
            layout: regulariser.choose(reg_covar, summary, layout)
            for layout in {m.layout for m in used}
        }
        objectives = (Objective(m, floors[m.layout], tails=choice.tails) for m in used)
        self.problems = {each.covariance: Problem.of(summary, each) for each in objectives}
        self.objectives: dict[Key, Objective] = {}  # of the cells that have options

    def _equivalents(self, size: int) -> dict[CovarianceModel, CovarianceModel]:
        """For each model, the first that is the same at this size."""
        if self.options_for:
            return {model: model for model in self.models}
        firsts: dict[str, CovarianceModel] = {}
        return {m: firsts.setdefault(_canonical_name(m, size, self.data.d), m) for m in self.models}

    def objective(self, model: CovarianceModel, size: int) -> Objective:
        return (
            self.objectives.get((model, size))
            or self.problems[self.equivalents[size][model]].objective
        )

    def n_parameters(self, model: CovarianceModel, size: int) -> int:
        return self.objectives.get((model, size), model).n_parameters(size, self.data.d)

    def _penalty(self, model: CovarianceModel, size: int, optimism: float = 0.0) -> float:
        count = self.n_parameters(model, size)
        return criteria.penalty(optimism, self.data.survey.evidence, count, self.data.d)

    def _undetermined(self, model: CovarianceModel, size: int) -> str:
        d = self.data.d
        least = min(each.n_parameters(self.sizes[0], d) for each in self.models)
        if model.n_parameters(size, d) > least and self._penalty(model, size) == math.inf:
            return TOO_FEW
        has_rows = criteria.has_rows(
            self.data.size, size, d, model.rows_needed(d), model.layout.is_shared
        )
        return "" if has_rows or self.objective(model, size).has_prior else TOO_FEW_ROWS

    def _cell(self, model: CovarianceModel, fit: Fit, total: float, optimism: float) -> GridCell:
        size = len(fit.mixture.weights)
        weight = self.data.survey.evidence
        scored = total
        if (answer := predictions.answer_for(self.criterion)) is not predictions.LIKELIHOOD:
            scored = predictions.total(self.data, predictions.Query(fit.mixture, answer))
        value = predictions.criterion(
            self.criterion, scored, weight, self.n_parameters(model, size)
        )
        rank = value + self._penalty(model, size, optimism)
        return GridCell(fit, "", total, value, rank)

    def _finished(
        self, problem: Problem, fit_for: Callable[[], Fit], is_screened: bool = False
    ) -> GridCell:
        """Of a fit on all the rows, and under the user's regulariser."""
        try:
            fit = fit_for()
        except IllDefinedError:
            return GridCell(None, SINGULAR)
        total = fit.bound * self.data.survey.weight
        if not is_screened:
            total = predictions.total(
                self.data, predictions.Query(fit.mixture, predictions.LIKELIHOOD)
            )
        optimism = ranking.optimism_of(problem, fit)
        cell = self._cell(problem.objective.covariance, fit, total, optimism)
        return cell._replace(is_screened=is_screened, is_thorough=not is_screened)

    def _fitted(self, model: CovarianceModel, start: Mixture, is_screened: bool) -> GridCell:
        problem = self.problems[model]
        if is_screened:
            return self._finished(problem, partial(loop.run, problem, start, SHORT_RUN), True)
        settings = Settings(len(start.weights), max_iter=self.max_iter)
        return self._finished(problem, partial(converge, problem, start, settings))

    def _with_options(self, model: CovarianceModel, size: int, seed: int) -> GridCell:
        try:
            options = self.options_for and self.options_for(model, size)
        except ValueError as error:
            return GridCell(None, f"refused: {error}")
        self.objectives[model, size] = replace(self.problems[model].objective, options=options)
        if reason := self._undetermined(model, size):
            return GridCell(None, reason)
        problem = Problem.of(self.summary, self.objectives[model, size])
        settings = Settings(size, max_iter=self.max_iter)
        random = np.random.RandomState([seed, size])
        return self._finished(problem, partial(best_fit, problem, settings, random))
