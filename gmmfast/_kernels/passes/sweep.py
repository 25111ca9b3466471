"""One pass over an array: the kernels' face to the engine."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .. import threads
from ..compiler import new
from ..compiler.workspace import aligned
from .plan import PassSizes, Plan, Program, Shape, plan_for
from .pruning_state import Pruning
from .slabs import PACKING_STEPS, RUN_PASS
from .sums import DIAGONAL, FULL, SPHERICAL
from .tiles import N_PACKED, Sweep

Packings = dict[tuple[object, ...], Sweep]


class Gaussians(NamedTuple):
    """What a pass needs of a mixture. One with no density stage needs only the means."""

    means: np.ndarray  # (K, d)
    factors: np.ndarray | None = None
    strides: tuple[int, int] = (0, 0)  # between the components' factors, and along a diagonal
    log_weights: np.ndarray | None = None  # (K,)
    normalised: bool = True
    covariances: np.ndarray | None = None
    noise: float = 0.0  # its weight
    log_widths: np.ndarray | None = None  # see `Sweep`
    dof: np.ndarray | None = None  # (K,), for `tails`
    packings: Packings | None = None  # where passes with no moments keep it, packed


class Sums(NamedTuple):
    log_likelihood: float
    inexact: bool  # take the moments again, about `means` and with these counts as shares
    counts: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    scatters: np.ndarray  # about the means: (K, d, d), (K, d), (K, 1) or (K, 0) by the order
    noise: float  # its count
    tails: np.ndarray | None  # see `Sweep`


def is_readable(X: np.ndarray) -> bool:
    """Whether `pack` takes this array as it is."""
    dtype = X.dtype
    return (dtype.char in "fd" or dtype.kind in "iu") and dtype.isnative and X.flags.aligned


class PassCache:
    """What passes over one array keep for the next: pruning's state, and the last workspace. On
    many cores, mapping that anew would take as long as the pass."""

    def __init__(self) -> None:
        self.pruning: Pruning | None = None  # its sizes are the same in either dtype
        self._last: tuple[PassSizes, Sweep] | None = None

    def job(self, sizes: PassSizes) -> Sweep:
        if self._last is None or self._last[0] != sizes:
            self._last = None  # so that there are never two
            self._last = sizes, new(Sweep, sizes)
        if room := sizes.plan.prunable:
            self.pruning = self.pruning or new(Pruning, room._replace(workers=threads.available()))
            self._last[1].pruning = self.pruning
        return self._last[1]


def _scatters(job: Sweep, plan: Plan, shape: tuple[int, ...]) -> np.ndarray:
    if not plan.overlays:
        return np.empty(shape)
    lead = plan.wide * plan.wide  # so that each ends before its own sums begin
    memory = aligned((lead + plan.slab_size,), np.dtype(float), False)
    job.sums = memory[lead:]
    return memory[: math.prod(shape)].reshape(shape)


def sweep(
    X: np.ndarray,
    weights: np.ndarray | None,
    gaussians: Gaussians,
    program: Program,
    cache: PassCache | None = None,
    given: Mapping[str, object] | None = None,
    out: Mapping[str, np.ndarray] | None = None,
    shares: np.ndarray | None = None,
    about: np.ndarray | None = None,
    only_counted: int | None = None,
) -> Sums:
    """Run the program on each tile of X, and merge the slabs' sums.

    `given` has further fields of `RowsRecord`, and `out` those of `Outputs`. For the rest, see
    `Sweep`. Without `shares` no row is skipped, and moments are `about` the means by default.
    """
    (
        means,
        factors,
        strides,
        log_weights,
        normalised,
        covariances,
        noise,
        log_widths,
        dof,
        packings,
    ) = gaussians
    n_components, d = means.shape
    if X.shape[1] != d:  # the kernels check no bounds
        raise ValueError(f"The kernels need rows of {d} features, not {X.shape[1]}.")
    plan = plan_for(
        Shape(len(X), d, n_components, X.dtype), program if cache else program._replace(prunes=0)
    )
    key = program.density, program.real, normalised, log_weights is None or log_weights.tobytes()
    packings = {} if packings is None or program.moments else packings
    packed = packings.get(key)
    sizes = PassSizes(plan, threads.workers_for(plan.pieces, plan.work), packed is None, False)
    job = cache.job(sizes) if cache else new(Sweep, sizes)
    job.rows.point_at(X, weights).set(**given or {})
    job.set(means=means, about=means if about is None else about, normalised=normalised)
    job.set(factors=factors, log_weights=log_weights)
    job.factor_stride, job.diagonal_stride = strides
    if noise or plan.takes_gaps:
        job.set(covariances=covariances, noise=noise, log_widths=log_widths)
    tails = np.empty((n_components, 2)) if plan.reweigh else None
    if dof is not None:
        job.set(dof=dof, tails=tails)
    if out:
        job.out.set(**out)
    if shares is not None:
        job.set(shares=shares, near=plan.usual_near if about is None else 0.0)
    job.only_counted = 0 if only_counted is None else only_counted + 1
    counts = new_means = scatters = np.empty(0)
    if program.moments:
        each = {FULL: (d, d), DIAGONAL: (d,), SPHERICAL: (1,)}.get(plan.order, (0,))
        job.counts = counts = np.empty(n_components)
        job.new_means = new_means = np.empty((n_components, d))
        job.scatters = scatters = _scatters(job, plan, (n_components, *each))
    if packed is not None:
        job.copy_from(packed, "origin", N_PACKED)
    threads.launch(RUN_PASS, plan.work, job, 0 if packed is None else PACKING_STEPS)
    job.space.lent.clear()  # the rows and the answers are the caller's
    if packed is None and len(X) <= 1024:  # with more rows, packing is no cost worth the memory
        packings.clear()
        packings[key] = job
    moments = counts, new_means, scatters
    return Sums(job.log_likelihood, bool(job.inexact), *moments, job.noise_count, tails)
