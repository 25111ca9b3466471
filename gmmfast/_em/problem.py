"""What is being fitted to what: the one argument of the loop, the race and the ranking."""

from dataclasses import replace
from typing import NamedTuple

from .._data import ERRORS, LABELS, Source, Summary
from .._data.sources import bare
from . import regulariser
from .covariance import CovarianceModel
from .estep import EStep, stages_for
from .objective import Objective


class Problem(NamedTuple):
    estep: EStep
    objective: Objective
    summary: Summary  # of all the rows, even where the E step sees only a sample of them

    @classmethod
    def of(cls, summary: Summary, objective: Objective) -> "Problem":
        problem = cls(objective.estep_on(summary.source), objective, summary)
        return problem.on_its_rows() if objective.regulariser.clamps else problem

    @classmethod
    def default(
        cls, summary: Summary, model: CovarianceModel, reg_covar: float | None = None
    ) -> "Problem":
        """Return the problem of a Gaussian fit with no options."""
        return cls.of(
            summary, Objective(model, regulariser.choose(reg_covar, summary, model.layout))
        )

    def on_its_rows(self) -> "Problem":
        """With a regulariser that knows how much rounding, gaps, weights and errors hide."""
        source, objective = self.source, self.objective
        if ERRORS in source.extras:
            objective = replace(objective, errors=regulariser.unresolved(source, objective.layout))
        return Problem(self.estep, objective.changed(columns=self.summary.columns), self.summary)

    @property
    def source(self) -> Source:
        return self.estep.source

    def on(self, source: Source) -> "Problem":
        """The same, on other rows."""
        return self._replace(estep=self.objective.estep_on(source))

    @property
    def is_anchored(self) -> bool:
        """Whether labels or fixed values say which component is which."""
        return LABELS in self.source.extras or self.objective.fixed is not None

    def unanchored(self) -> "Problem":
        """Without those, or a prior."""
        estep = type(self.estep)(self.source, stages_for(self.objective.has_noise, False))
        return self._replace(estep=estep, objective=self.objective.plain())

    def plain(self) -> "Problem":
        """For the search: with any noise, but no labels, errors, fixed values or prior.

        Its components can be renumbered. And a prior's density is highest where a component is
        empty, so a search under one finds 172, 5 and 1 of the three cultivars' 178 wines.
        """
        if not (self.source.extras or self.objective.options):
            return self
        summary = self.summary.informative
        summary = Summary(bare(summary.source)) if self.source.extras else summary
        return Problem.of(summary, self.objective.plain())
