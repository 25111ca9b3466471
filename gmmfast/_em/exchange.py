"""Between the engine's values and the solver's records: laying them out, loading and reading."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._kernels import threads
from .._kernels.compiler.jit import Kernel
from .._kernels.compiler.records import Address
from .._kernels.compiler.workspace import Blueprint, Place, Workspace
from .._kernels.passes import tiles
from .._kernels.passes.plan import Program, Shape, plan_for
from .._kernels.solver import accumulation as estep
from .._kernels.solver import cholesky as update
from .._kernels.solver import constraints, extrapolation, model
from .._kernels.solver import iteration as loop
from .._kernels.solver import regularisation as objective
from .._kernels.solver import rotations as axes
from .._kernels.solver.cholesky import Floor
from .._kernels.threads.team import Team, share_items
from .._kernels.vectors import LONG
from .._model.layout import DIAG, FULL, Layout
from .._model.mixture import Mixture, Noise
from .._model.stats import Stats
from .covariance import CovarianceModel
from .options import Knowledge


class Options(NamedTuple):
    """Of an objective: those that do not change what is laid out."""

    regulariser: Floor
    is_monotone: bool
    cold_steps: int
    knowledge: Knowledge | None


class Builder:
    """Lays out records for mixtures of d columns, whose kernels share one team."""

    def __init__(self, d: int, workers: int, is_shared: bool = True) -> None:
        """Unless a pass `is_shared`, it has room for one worker."""
        self.blueprint = Blueprint()
        self.array, self.record = self.blueprint.array, self.blueprint.record
        self.d, self.team = d, self.record(Team, workers=workers)
        self.workers = workers if is_shared else 1

    def arrays(self, size: int, *names: str) -> dict[str, Place]:
        return {name: self.array(size) for name in names}

    def cell(self, layout: Layout) -> int:
        return math.prod(layout.shape(1, self.d))

    def form(self, layout: Layout) -> Place:
        return self.record(
            model.Form,
            team=self.team,
            d=self.d,
            width=layout.width(self.d),
            cell=self.cell(layout),
            step=self.d + 1 if layout.is_square else 1,
            is_square=layout.is_square,
            is_shared=layout.is_shared,
            update=layout.update.address(),
        )

    def stats(self, layout: Layout, size: int) -> Place:
        scatters = self.array(math.prod(layout.shape(size, self.d)), is_zeroed=False)
        return self.record(
            model.Stats, counts=self.array(size), means=self.array(size * self.d), scatters=scatters
        )

    def mixture(self, covariance: CovarianceModel, size: int) -> Place:
        elements = math.prod(covariance.layout.shape(size, self.d))
        return self.record(
            model.Mixture,
            means=self.array(size * self.d),
            covariances=self.array(elements, is_zeroed=False),
            factors=self.array(elements),
            axes=self.array(elements * covariance.has_axes),
            **self.arrays(size, "weights", "log_weights"),
        )

    def scratch(self, covariance: CovarianceModel, size: int, decomposes: bool = False) -> Place:
        """`decomposes` makes room for the eigenvectors of one matrix, whatever the model."""
        d = self.d
        cell = self.cell(covariance.layout)
        rotated = max(size * covariance.has_axes, decomposes)
        results = self.arrays(size, "held", "is_definite")
        turning = {
            "turned": self.array(rotated * d * d),
            "scratch": self.array((size + 1) * (d + 1)),
        }
        return self.record(
            objective.Scratch,
            team=self.team,
            update=self.record(
                update.Update, team=self.team, added=self.array(size * d), **results
            ),
            rotation=self.record(axes.Rotation, team=self.team, d=d, **turning),
            rotate=axes.rotate.address() if rotated else 0,
            diagonal=self.form(DIAG) if covariance.has_axes else 0,
            ones=self.blueprint.table(np.ones(size).view(np.int64).tolist()),
            zeros=self.array(d),
            values=self.array(size * d),
            vector=self.array(d),
            scatters=self.array(size * cell, is_zeroed=False),
            regularised=self.array(size * cell * covariance.is_constrained, is_zeroed=False),
            **self.arrays(size, "counts", "volumes", "results"),
            **self.arrays(cell, "pooled", "pooled_factor", "lent", "covariance", "factor"),
        )

    def objective(
        self, covariance: CovarianceModel, scratch: Place, floor: Place | None = None
    ) -> Place:
        volume, shape, turn = ("IEV".index(letter) for letter in covariance.name)
        none, one = (covariance.n_parameters(size, self.d) for size in (0, 1))
        return self.record(
            objective.Objective,
            form=self.form(covariance.layout),
            scratch=scratch,
            volume=volume,
            shape=shape,
            axes=turn,
            constrain=constraints.constrain.address() if covariance.is_constrained else 0,
            needed=covariance.rows_needed(self.d),
            parameters_each=one - none,
            parameters_shared=none,
            floor=self.array(self.d) if floor is None else floor,
        )

    def sweep(self, shape: Shape, program: Program, **values: float) -> Place:
        """Its shares are zeros."""
        plan, shares = plan_for(shape, program), self.array(shape.n_components)
        if plan.room:
            values["pruning"] = plan.room.lay_out(self.blueprint, self.workers)
        return plan.lay_out(self.blueprint, self.workers, team=self.team, shares=shares, **values)

    def estep(self, shape: Shape, program: Program, layout: Layout) -> Place:
        """For a mixture in this layout, with a program that takes scatters by column."""
        size, is_full = shape.n_components, program.moments and program.moments.order == tiles.FULL
        taken = FULL if is_full else DIAG
        return self.record(
            estep.EStep,
            sweep=self.sweep(shape, program, normalised=1),
            taken=self.form(taken),
            scatters=self.array(size * self.cell(taken) * (taken is not layout), is_zeroed=False),
            about=self.array(size * self.d),
            near=plan_for(shape, program).near,
        )

    def run(
        self, covariance: CovarianceModel, size: int, is_accelerated: bool, **values: float
    ) -> Place:
        layout = covariance.layout
        point = (size * (1 + self.d) + math.prod(layout.shape(size, self.d)) + 1) * is_accelerated
        history = self.record(
            extrapolation.History,
            team=self.team,
            parts=self.array(point // LONG + 1),
            moves=self.array(extrapolation.MEMORY * point, is_zeroed=False),
            changes=self.array(extrapolation.MEMORY * point, is_zeroed=False),
            **self.arrays(extrapolation.MEMORY, "curvatures", "coefficients"),
            **self.arrays(point, "point", "trial", "step", "metric", "direction"),
        )
        return self.record(
            loop.Run,
            history=history,
            bounds=self.array(loop.RING),
            partners=self.array(size),
            mixture=self.mixture(covariance, size),
            kept=self.mixture(covariance, size),
            stats=self.stats(layout, size),
            kept_stats=self.stats(layout, size),
            jump=self.stats(layout, size * is_accelerated),
            **values,
        )


def stats_record(stats: Stats) -> model.Stats:
    """Outside any workspace. The kernels must only read it."""
    record = model.Stats(size=len(stats.counts), noise=stats.noise)
    return record.set(counts=stats.counts, means=stats.means, scatters=stats.scatters)


class Solver:
    """A workspace, for mixtures in one layout. Records in it go by their addresses."""

    def __init__(self, blueprint: Blueprint, root: Place, layout: Layout, d: int) -> None:
        self.space: Workspace = blueprint.build()
        self.at, self.record = self.space.at, self.space.record
        self.root, self.layout, self.d = self.space.base + root, layout, d
        self._box: np.ndarray | None = None  # of its mixtures' noise
        self._alive: list[object] = []  # that its records point to

    def team_of(self, address: Address) -> Team:
        """Of an objective."""
        scratch = self.record(objective.Objective, address).scratch
        return self.record(Team, self.record(objective.Scratch, scratch).team)

    def share(self, kernel: Kernel, team: Any, items: int, work: float) -> None:
        """Call a kernel on the root for each item. The workers of a team here take whole items."""
        record = self.record(Team, team).set(kernel=kernel.address(), job=self.root, is_busy=0)
        threads.launch(record, work, share_items.address(), team, items)

    def load_objective(self, address: Address, options: Options) -> None:
        record = self.record(objective.Objective, address)
        floor, ridge, clamps = options.regulariser
        self.at(record.floor, len(floor))[:] = floor
        record.ridge, record.clamps = ridge, clamps
        record.is_monotone, record.cold_steps = options.is_monotone, options.cold_steps
        if options.knowledge:
            self._box = options.knowledge.box
            self._alive.append(record.set(knowledge=options.knowledge.record(self.layout, self.d)))

    def stats(self, address: Address, size: int | None = None) -> Stats:
        """As views."""
        record = self.record(model.Stats, address)
        record.size = size = size or record.size
        counts, means = self.at(record.counts, size), self.at(record.means, size, self.d)
        scatters = self.at(record.scatters, *self.layout.shape(size, self.d))
        return Stats(self.layout, counts, means, scatters, record.log_likelihood, record.noise)

    def read_stats(self, address: Address) -> Stats:
        layout, counts, means, scatters, *sums = self.stats(address)
        return Stats(layout, counts.copy(), means.copy(), scatters.copy(), *sums)

    def load_stats(self, address: Address, stats: Stats) -> None:
        into = self.stats(address, len(stats.counts))
        into.counts[:], into.means[:], into.scatters[:] = stats.counts, stats.means, stats.scatters
        record = self.record(model.Stats, address)
        record.log_likelihood, record.noise = stats.log_likelihood, stats.noise

    def mixture(self, address: Address, copies: bool = True) -> Mixture:
        record = self.record(model.Mixture, address)
        size, shape = record.size, self.layout.shape(record.size, self.d)
        arrays = [self.at(record.weights, size), self.at(record.means, size, self.d)]
        arrays += self.at(record.covariances, *shape), self.at(record.factors, *shape)
        arrays.append(self.at(record.log_weights, size))
        weights, means, covariances, factors, logs = (
            [a.copy() for a in arrays] if copies else arrays
        )
        turn = self.at(record.axes, *shape).copy() if record.has_axes else None
        noise = None if self._box is None else Noise(record.noise, self._box)
        more = bool(record.is_estimate), record.held, turn, None, noise
        return Mixture(self.layout, weights, means, covariances, factors, logs, *more)

    def load_mixture(self, address: Address, mixture: Mixture) -> None:
        record = self.record(model.Mixture, address)
        record.size = len(mixture.weights)
        record.is_estimate = mixture.is_estimate
        record.has_axes = 0
        record.held = mixture.held
        if noise := mixture.noise:
            self._alive.append(record.set(noise=noise.weight, log_widths=noise.log_widths))
        for name in "weights", "log_weights", "means", "covariances", "factors":
            array = getattr(mixture, name)
            self.at(getattr(record, name), *array.shape)[...] = array
        if mixture.axes is not None:
            self.at(record.axes, *mixture.axes.shape)[:], record.has_axes = mixture.axes, 1
