"""One pass over an array: the kernels' face to the engine."""

from typing import Any, NamedTuple

import numpy as np

from . import threads, tiles
from .jit import Kernel
from .plan import plan_for
from .records import arena

_NO_DOUBLES, _NO_INTEGERS = np.empty(0), np.empty(0, np.int64)


class Gaussians(NamedTuple):
    """What a pass needs of a mixture. With no `layout`, it computes no densities."""

    layout: str | None
    means: np.ndarray  # (K, d)
    factors: np.ndarray = _NO_DOUBLES  # (K, d, d), (1, d, d), (K, d) or (K, 1)
    log_weights: np.ndarray = _NO_DOUBLES  # (K,)
    normalised: bool = True
    packings: dict[Any, np.ndarray] | None = None  # for passes with no moments to reuse


class Sums(NamedTuple):
    log_likelihood: float
    inexact: bool  # take the moments again, about `means` and with these counts as shares
    counts: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    scatters: np.ndarray  # about the means: (K, d, d), (K, d), (K, 1) or (K, 0) by the order


def is_readable(X: np.ndarray) -> bool:
    """Whether `pack` takes this array as it is."""
    dtype = X.dtype
    return (dtype.char in "fd" or dtype.kind in "iu") and dtype.isnative and X.flags.aligned


def sweep(
    X: np.ndarray,
    weights: np.ndarray | None,
    gaussians: Gaussians,
    stages: tuple[Kernel, ...],
    order: int | None = None,
    *,
    real: str = "float64",
    about: np.ndarray | None = None,
    shares: np.ndarray | None = None,
    given: np.ndarray = _NO_DOUBLES,
    labels: np.ndarray | None = None,
    out: np.ndarray | None = None,
) -> Sums:
    """Pack each tile of X, compute its densities, run `stages` on it, and merge the slabs' sums.

    `order` is that of the moments that the stages take, if any, and `real` is the dtype of the
    arithmetic and of `out`. `shares` is each component's expected weight per row; without it no
    row is skipped. See `tiles.Sweep` for the rest.
    """
    layout, means, factors, log_weights, normalised, packings = gaussians
    n_components, d = means.shape
    if X.shape[1] != d or not X.flags.aligned:  # the kernels check no bounds
        raise ValueError(f"The kernels need aligned rows of {d} features, not {X.shape[1]}.")
    plan = plan_for(len(X), d, n_components, X.dtype, real, layout, stages, order)
    workers, program = threads.workers_for(plan.slabs, plan.work), plan.program.copy()
    if workers > 1:
        for phase in plan.parallel_phases:
            program[4 * phase + threads.WORKERS] = workers
    key = real, normalised, log_weights.tobytes()
    packings = {} if packings is None or order is not None else packings
    if (packed := packings.get(key)) is None:
        packed = arena(plan.packed_bytes)
    else:
        program[:8] = 0  # the two phases that pack
    start = -(-packed.ctypes.data // 64) * 64
    (row_bytes, column_bytes), address, means = X.strides, X.ctypes.data, means.ravel()
    totals, counts = np.zeros(2), np.empty(n_components)
    new_means, scatters = np.empty((n_components, d)), np.empty(plan.scatter_shape)
    job = (
        arena(workers * plan.scratch_bytes),
        address, row_bytes // X.itemsize, column_bytes // X.itemsize, address, row_bytes,
        _NO_DOUBLES if weights is None else weights, 0 if weights is None else 1,
        log_weights, means, factors.ravel(), means if about is None else about.ravel(),
        np.zeros(n_components) if shares is None else shares, int(normalised),
        plan.near if shares is not None and about is None else 0.0,
        given, _NO_INTEGERS if labels is None else labels, 0 if out is None else out.ctypes.data,
        totals, counts, new_means.ravel(), scatters.ravel(), np.empty(plan.sums_size),
        *[start + place for place in plan.places],
    )  # fmt: skip
    threads.run_program(tiles.Sweep, job + plan.fields, program, workers)
    if key not in packings:
        packings.clear()
        packings[key] = packed
    log_likelihood, inexact = totals.tolist()
    return Sums(log_likelihood, inexact > 0, counts, new_means, scatters)
