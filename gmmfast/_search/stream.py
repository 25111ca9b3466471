"""A stream of batches: whole fits of the first rows as they arrive, and then online EM."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._data import Rows, Source, Summary, counted, sampling
from .._em import EStep, Fit, Objective, Problem, Seen, online, regulariser
from .._kernels import Floor
from .._kernels.solver.scales import GRID_FLOOR
from .._model import Mixture, Stats
from . import fit, rebirth
from .fit_settings import Settings
from .warm_up import WarmUp

_LEAST_ROWS, _ROWS_PER_PARAMETER, _MOST_ELEMENTS = 8192, 16, 1 << 22  # of a warm-up; 32 MiB


class Stream(NamedTuple):
    """All that a stream must remember besides its mixture."""

    stats: Stats | None  # scaled to the weight that is remembered; None before the first batch
    seen: Seen
    regulariser: Floor
    warm_up: WarmUp | None = None


class Learner(NamedTuple):
    """A stream's settings."""

    settings: Settings
    half_life: float | None
    n_parameters: int
    objective_for: Callable[[Summary], Objective]  # of rows to start from
    objective_with: Callable[[Floor], Objective]  # the same, later

    def enough(self, d: int) -> int:
        """Rows to keep before trusting the start."""
        wanted = min(max(_LEAST_ROWS, _ROWS_PER_PARAMETER * self.n_parameters), _MOST_ELEMENTS // d)
        return max(wanted, 4 * self.settings.n_components)

    def resumed(self, mixture: Mixture, seen: Seen | None, floor: Floor) -> Stream:
        """A stream that goes on from a mixture. One made by hand counts as one warm-up."""
        seen = seen or Seen(float(self.enough(mixture.means.shape[1])))
        remembered = (self.half_life or math.inf) / math.log(2) * seen.unit
        return Stream(Stats.implied_by(mixture, min(seen.weight, remembered)), seen, floor)

    def first(self, batch: Source, seed: int) -> tuple[Stream, Fit]:
        nothing = WarmUp(np.empty((0, batch.d)), np.empty(0), 0, seed)
        return self.advance(Stream(None, Seen(), Floor(np.empty(0)), nothing), None, batch)

    def advance(self, stream: Stream, mixture: Mixture | None, batch: Source) -> tuple[Stream, Fit]:
        """After one more batch. The fit's bound is the batch's mean log-likelihood before it."""
        if stream.warm_up:
            stream, mixture = self._warmed(stream, stream.warm_up, mixture, batch)
        # Rows that are kept are fitted afresh. Otherwise early rows must fade.
        is_recent = stream.warm_up is None or stream.warm_up.groups is not None
        assert mixture is not None
        floor, survey = stream.regulariser, batch.survey
        objective = self.objective_with(
            regulariser.refreshed(floor, mixture, batch) if floor.clamps else floor
        )
        problem = Problem(EStep.on(batch), objective, Summary(batch))
        seen = stream.seen.after(survey)
        new = problem.estep.accumulate(mixture)
        if stream.stats is None:
            stats = new.scaled(1 / seen.unit)  # in rows
        else:
            decay = stream.seen.decay(survey, self.half_life)
            fading = stream.seen if is_recent else None
            old, recent = online.weighted(stream.stats, new, decay, fading, survey, seen.unit)
            stats = old.merge(recent)
            if is_recent and rebirth.is_surprising(
                new.scaled(survey.rows / survey.weight), mixture
            ):
                X, _, extras, _ = sample = sampling.draw(batch, rebirth.MOST_ROWS, 0).whole
                weights = sample.counts() * (recent.counts.sum() / sample.counts().sum())
                stats = rebirth.with_births(problem, old, Rows(X, weights, extras)) or stats
            if self.half_life and not objective.empties_components:
                stats = rebirth.with_forgotten_reused(problem, stats, seen.typical / seen.unit)
        updated = objective.update(stats, mixture)
        stream = Stream(stats.scaled(seen.unit), seen, objective.regulariser, stream.warm_up)
        return stream, Fit(updated, stats, [new.log_likelihood / survey.weight], False)

    def _warmed(
        self, stream: Stream, kept: WarmUp, mixture: Mixture | None, batch: Source
    ) -> tuple[Stream, Mixture | None]:
        """Keep the batch, or a sample of it, and fit afresh once the rows have doubled."""
        enough, survey = self.enough(batch.d), batch.survey
        new = (
            sampling.everything(batch) if survey.rows <= enough else sampling.draw(batch, enough, 0)
        )
        weights = new.whole.counts() * (survey.weight / new.whole.counts().sum())
        earlier = kept
        kept = kept.extended(new.X, weights, stream.seen.decay(survey, self.half_life))
        is_enough = kept.n >= enough or survey.rows > enough
        if not (is_enough or kept.n >= 2 * kept.searched):
            return stream._replace(warm_up=kept), mixture
        rows, settings = Rows(*kept.all_rows(), names=batch.names), self.settings
        if is_enough:
            fit.check_observed(rows, f" in the first {enough} rows, which a stream starts from")
        if rows.n < settings.n_components:
            settings = settings._replace(start=settings.start._replace(method="auto"))
        summary = Summary(counted(rows))
        if kept.groups:
            steps, columns = np.nan_to_num(kept.steps(), posinf=0), summary.columns
            np.maximum(columns.steps, steps, out=columns.steps)
            np.maximum(columns.floors, GRID_FLOOR * steps**2, out=columns.floors)
        problem = Problem.of(summary, self.objective_for(summary))
        mixture = fit.fit(problem, settings, np.random.RandomState(kept.seed)).mixture
        # The earlier rows only: `advance` adds the batch itself, in full.
        stats = (
            problem.on(Rows(*earlier.all_rows())).estep.accumulate(mixture) if earlier.n else None
        )
        warm_up = None if is_enough else kept._replace(searched=kept.n)
        return Stream(stats, stream.seen, problem.objective.regulariser, warm_up), mixture
