"""The grid, for a model that has been told something: every cell gets a whole fit of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._em import predictions
from .._em.covariance import CovarianceModel
from .._em.objective import Objective
from .._em.options import ModelOptions
from .._em.problem import Problem
from .._model.layout import IllDefinedError
from .._model.stats import Stats
from . import ranking
from .fit import Settings, best_fit
from .grid import SINGULAR, TOO_FEW_ROWS, Grid, GridCell, Key


class InformedGrid(Grid):
    def __init__(
        self, options_for: Callable[[CovarianceModel, int], ModelOptions | None], *given: Any
    ) -> None:
        """A cell for which that raises ValueError has the message as its reason."""
        super().__init__(*given)
        self.options_for = options_for
        self.objectives: dict[Key, Objective] = {}

    def _equivalents(self, size: int) -> dict[CovarianceModel, CovarianceModel]:
        """Priors and fixed values can tell twins apart."""
        return {model: model for model in self.models}

    def objective(self, model: CovarianceModel, size: int) -> Objective:
        return self.objectives[model, size]

    def n_parameters(self, model: CovarianceModel, size: int) -> int:
        return self.objectives.get((model, size), model).n_parameters(size, self.data.d)

    def _whole_fit(self, model: CovarianceModel, size: int) -> GridCell:
        try:
            options = self.options_for(model, size)
        except ValueError as error:
            return GridCell(None, f"refused: {error}")
        self.objectives[model, size] = objective = replace(
            self.problems[model].objective, options=options
        )
        reason = self._undetermined(model, size)
        if reason and not (objective.has_prior and reason == TOO_FEW_ROWS):
            return GridCell(None, reason)
        problem = Problem.of(self.summary, objective)
        random = np.random.RandomState([self.seed, size])
        try:
            fit = best_fit(problem, Settings(size, max_iter=self.max_iter), random)
        except IllDefinedError:
            return GridCell(None, SINGULAR)
        total = predictions.total(self.data, predictions.Query(fit.mixture, predictions.LIKELIHOOD))
        return self._cell(model, fit, total, ranking.optimism_of(ranking.searched(problem), fit))

    def _screen_row(self, size: int) -> tuple[dict[Key, GridCell], dict[Key, Stats]]:
        return {(model, size): self._whole_fit(model, size) for model in self.models}, {}
