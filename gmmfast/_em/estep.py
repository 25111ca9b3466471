"""E steps: ``accumulate(mixture) -> Stats``, as one fused pass over a source."""

import math
from abc import ABC, abstractmethod

import numpy as np

from .._data import ERRORS, LABELS, Source
from .._data.lazy import lazy
from .._kernels import Program
from .._kernels.compiler.jit import Kernel
from .._kernels.passes import deconvolution, extra_stages, moments, responsibilities, tails
from .._kernels.passes.gaps import RowWiseStages
from .._model import DIAG, FULL, Layout, Mixture, Stats
from .passes import OVERFLOW, exactly, overall
from .sweep import Pass, PassCache

Stages = tuple[Kernel, ...]
# Multiply-adds in a pass, below which Python costs more than its shortcuts save.
_COMPILED_UP_TO = 1e7
PLAIN = (responsibilities.normalise,)
_SINGLE_FROM_ROWS = 2048  # below this, float32 arithmetic saves no time


def stages_for(
    has_noise: bool, has_labels: bool, last: Stages = PLAIN, has_tails: bool = False
) -> Stages:
    """From the Gaussians' joints on."""
    first = (tails.lift_tails,) * has_tails
    first += (extra_stages.add_noise,) * has_noise + (extra_stages.restrict,) * has_labels
    return first + ((extra_stages.normalise_with_noise,) if has_noise and last is PLAIN else last)


def deconvolving(model: Layout, errors_ndim: int) -> RowWiseStages:
    is_full = model.is_square or errors_ndim == 3
    return deconvolution.FULL_STAGES if is_full else deconvolution.DIAGONAL_STAGES


def real_for(mixture: Mixture, n: int) -> str:
    """The dtype of the arithmetic on float32 rows: float32, where it has the digits and range.

    Rounding is amplified by P_jj S_jj, which is large when columns are nearly collinear, and by
    the distance between components in their own standard deviations.
    """
    if n < _SINGLE_FROM_ROWS:
        return "float64"
    precisions, variances = mixture.precision_diagonals(), mixture.variances()
    enough = (
        (precisions * variances).max() < 1e4
        and (precisions * np.ptp(mixture.means, axis=0) ** 2).max() < 1e6
        and 1e-14 < variances.min() <= variances.max() < 1e20
    )
    return "float32" if enough else "float64"


class EStep(ABC):
    """`stages` turn a tile's joints into responsibilities, whichever way the joints were made."""

    def __init__(self, source: Source, stages: Stages) -> None:
        self.source, self.stages = source, stages

    @staticmethod
    def on(source: Source, has_noise: bool = False, has_tails: bool = False) -> "EStep":
        stages = stages_for(has_noise, LABELS in source.extras, PLAIN, has_tails)
        if has_tails:
            return Reweighted(source, stages)
        if ERRORS in source.extras:
            return (WithVariances if source.extras[ERRORS] == 2 else WithMatrices)(source, stages)
        return (RowWise if source.survey.has_gaps else Tiled)(source, stages)

    @classmethod
    @abstractmethod
    def program(cls, stages: Stages, model: Layout, scatters: Layout) -> tuple[Program, Layout]:
        """For a mixture in one layout and scatters at least as wide as another; and their own."""

    def has_shortcuts(self, layout: Layout, size: int) -> bool:
        """That `accumulate` takes, and the compiled loop's own pass does not."""
        return False

    def compiled(self, layout: Layout, size: int) -> Program | None:
        """The program for the compiled loop, if that can and should make the passes itself."""
        source, program = self.source, self.program(self.stages, layout, layout.by_column)[0]
        is_small = source.n * program.row_work(size, source.d) < _COMPILED_UP_TO
        return (
            program if source.block and (is_small or not self.has_shortcuts(layout, size)) else None
        )

    def _stats(
        self, mixture: Mixture, layout: Layout, cache: PassCache | None, real: str = "float64"
    ) -> Stats:
        program, taken = self.program(self.stages, mixture.layout, layout)
        task = Pass(mixture, program._replace(real=real), taken, cache=cache)
        return exactly(self.source, task, mixture.weights).narrowed(layout)

    def accumulate(
        self,
        mixture: Mixture,
        layout: Layout | None = None,
        cache: PassCache | None = None,
        may_fail: int = False,
    ) -> Stats:
        """With scatters in `layout`: by default, the mixture's. A run's calls share `cache`. If it
        `may_fail`, the likelihood need not be finite."""
        stats = self._stats(mixture, layout or mixture.layout, self.source.block and cache)
        if not (may_fail or math.isfinite(stats.log_likelihood)):
            raise ValueError(OVERFLOW)
        return stats


class RowWise(EStep):
    """Vector lanes are components, so that each row can have gaps of its own."""

    @classmethod
    def program(cls, stages: Stages, model: Layout, scatters: Layout) -> tuple[Program, Layout]:
        taken = (model if model.is_square else scatters).by_column
        density, sums, _ = taken.row_wise
        return Program(density, stages, sums), taken


class WithVariances(EStep):
    """Each value has a measurement error of its own."""

    errors_ndim = 2

    @classmethod
    def program(cls, stages: Stages, model: Layout, scatters: Layout) -> tuple[Program, Layout]:
        density, sums, _ = deconvolving(model if model.is_square else scatters, cls.errors_ndim)
        return Program(density, stages, sums), FULL if density.is_square else DIAG


class WithMatrices(WithVariances):
    """A row's errors are correlated."""

    errors_ndim = 3


class Reweighted(EStep):
    """Student's t: tiled, but with none of the shortcuts that rest on Gaussian tails."""

    @classmethod
    def program(cls, stages: Stages, model: Layout, scatters: Layout) -> tuple[Program, Layout]:
        return Program(model.density, stages, scatters.by_column.moments), scatters.by_column


class Tiled(EStep):
    """Vector lanes are rows."""

    @classmethod
    def program(cls, stages: Stages, model: Layout, scatters: Layout) -> tuple[Program, Layout]:
        taken = model.own if scatters is model else scatters.by_column
        return Program(
            model.density, stages, taken.moments, prunes=extra_stages.restrict not in stages
        ), taken

    def _stats(
        self, mixture: Mixture, layout: Layout, cache: PassCache | None, real: str = "float64"
    ) -> Stats:
        source, survey = self.source, self.source.survey
        if source.is_single and 1e-6 < survey.weight / survey.rows < 1e6:  # weights fit in float32
            real = real_for(mixture, source.n)
        pays = layout is mixture.layout and self._subtracts(layout, len(mixture.weights))
        stats = self._by_difference(mixture, cache, real) if pays else None
        return stats or super()._stats(mixture, layout, cache, real)

    def _subtracts(self, layout: Layout, size: int) -> bool:
        """One scatter in six saves a tenth of a pass. Noise takes a part of the total unseen."""
        few_and_wide = layout.is_square and self.source.d >= 32 and size <= 6
        return (layout.is_shared or few_and_wide) and extra_stages.add_noise not in self.stages

    def has_shortcuts(self, layout: Layout, size: int) -> bool:
        is_single = self.source.is_single and self.source.n >= _SINGLE_FROM_ROWS
        return is_single or layout.is_round or self._subtracts(layout, size)

    @lazy
    def _whole(self) -> Stats:
        return overall(self.source, FULL)

    def _by_difference(self, mixture: Mixture, cache: PassCache | None, real: str) -> Stats | None:
        """Get one scatter as what the rest leave of the total, which is taken once a fit.

        That is the only scatter of a tied model, or the heaviest of a few full ones. None where
        the difference would lose too many digits: clusters are then far apart, so that each row
        is kept by one component, and taking every scatter costs little more.
        """
        layout, whole = mixture.layout, self._whole
        left_out = 0 if layout.is_shared else int(mixture.weights.argmax())
        least = 1e-2 if real == "float32" else 1e-4
        total = FULL.diagonals(whole.scatters)
        reach = total / whole.counts[0] + np.square(mixture.means - whole.means).max(0)
        if least * (reach * mixture.precision_diagonals()[left_out]).max() > 1:
            return None
        program = self.program(self.stages, layout, layout)[0]
        program = program._replace(moments=moments.MEAN_MOMENTS, real=real)
        task = Pass(mixture, program, None, cache=cache)
        if not layout.is_shared:
            program = program._replace(moments=FULL.moments)
            task = task._replace(program=program, layout=FULL, only_counted=left_out)
        stats = exactly(self.source, task, mixture.weights)
        counts, offsets = stats.counts[:, None], stats.means - whole.means
        scatters = np.zeros(whole.scatters.shape) if layout.is_shared else stats.scatters
        if not layout.is_shared:
            if counts[left_out] < whole.counts[0] / 16:  # its mean would lose a digit
                return None
            scatters[left_out] = offsets[left_out] = 0
            offsets[left_out] = -(counts * offsets).sum(0) / counts[left_out]
            stats.means[left_out] = whole.means[0] + offsets[left_out]
        offsets *= np.sqrt(counts)
        between = np.einsum("ki,kj->ij", offsets, offsets)
        scatters[left_out] = whole.scatters[0] - scatters.sum(0) - between
        is_exact = (FULL.diagonals(scatters)[left_out] >= least * total).all()
        return stats._replace(layout=layout, scatters=scatters) if is_exact else None
