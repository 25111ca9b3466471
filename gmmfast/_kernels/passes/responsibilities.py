"""Second half of the E step: from log joints to responsibilities, labels and per-row outputs."""

import math
import operator
from collections.abc import Callable

from ..compiler import Kernel, micro, routine
from ..compiler.simd import F64, Cell, Int, Pointer, Value, loop, maximum, prefetch, when, where
from ..compiler.target import REGISTERS
from ..elementary import LN2, exp2_above, fill, log2
from .packing import row_number
from .sums import LIKELIHOOD
from .tiles import Sweep, Tile

NOISE_ROW = -1.0


@micro
def _exponentiate(job: Sweep, tile: Tile) -> None:
    """peak = max over k of joint; joint = 2**(joint - peak); mass = sum over k of joint."""
    joint = tile.joint
    peaks = tile.peak
    masses = tile.mass
    packet = tile.joint.packet
    pitch = job.pitch
    active = tile.active
    count = tile.n_active
    padded = tile.padded
    exp2 = exp2_above(joint.scalar(job.floor))
    for s in loop(0, padded, packet):
        peak = Cell(joint.load(active[0] * pitch + s, packet))
        for a in loop(1, count):  # a NaN row stays NaN
            peak.set(maximum(joint.load(active[a] * pitch + s, packet), peak))
        peaks.store(s, peak)
    # The arithmetic below leaves the memory bus idle, so it fetches the next tile's rows.
    is_in_turn = 1 - job.is_ordered
    ahead = Cell(
        job.rows.X.address + tile.ahead * job.rows.row_stride * job.item_bytes * is_in_turn
    )
    step = job.prefetch_step * is_in_turn

    def take(first: Int, stop: Int, width: int) -> None:
        for s in loop(first, stop, width):
            mass = Cell(joint.splat(0, width))
            for a in loop(0, count):
                at = active[a] * pitch + s
                relative = exp2(joint.load(at, width) - peaks.load(s, width))
                joint.store(at, relative)
                mass.set(mass + relative)
                for _ in range(2 * width // packet):
                    prefetch(ahead)
                    ahead.set(ahead + step)
            masses.store(s, mass)

    done = 0
    if REGISTERS >= 32:  # eight chains of multiply-adds keep both ports busy: 5% at large K
        take(0, done := padded - padded % (2 * packet), 2 * packet)
    take(done, padded, packet)


@micro
def _log_likelihood(tile: Tile, uniform: Int) -> Value:
    """Sum of weight * (peak + log2 mass), in float64.

    With `uniform` weights the masses, each between 1 and K, share one logarithm a lane.
    """
    width = 2 * tile.sums.lanes
    weight = tile.weight
    peak = tile.peak
    mass = tile.mass
    total, product = Cell(tile.sums.splat(0, width)), Cell(tile.sums.splat(1, width))
    with when(uniform > 0):
        for s in loop(0, tile.padded, width):
            total += peak.load(s, width).to(F64)
            product.set(product * mass.load(s, width).to(F64))
        total += log2(product)
    with when(uniform.equals(0)):
        for s in loop(0, tile.padded, width):
            density = peak.load(s, width) + log2(mass.load(s, width))
            total += density.to(F64) * weight.load(s, width).to(F64)
    return total.fold()


def _per_row(
    tile: Tile, out: Pointer, combine: Callable[..., Value], a: Pointer, b: Pointer
) -> None:
    for s in loop(0, tile.padded, a.lanes):
        out.store(s, combine(a.load(s, a.lanes), b.load(s, a.lanes)))


@micro
def _divide_weights(tile: Tile) -> None:
    _per_row(tile, tile.weight, operator.truediv, tile.weight, tile.mass)


@routine
def normalise_tile(job: Sweep, tile: Tile) -> None:
    """Leave joint[k] * weight as the weighted responsibility, and add the log-likelihood."""
    _exponentiate(job, tile)
    # Ordered tiles can be so long that the product of their masses would overflow.
    uniform = job.rows.weighted == 0 and job.is_ordered == 0 and tile.rows == tile.padded
    tile.sums[LIKELIHOOD] += _log_likelihood(tile, uniform)
    _divide_weights(tile)


normalise = Kernel(normalise_tile)


@micro
def argmax(job: Sweep, tile: Tile) -> Value:
    """label = the first k with the largest joint; peak = that joint. Returns sum(weight * peak)."""
    joint, pitch, width = tile.joint, job.pitch, tile.joint.packet
    total = Cell(tile.sums.splat(0, width))
    for s in loop(0, tile.padded, width):
        k = tile.active[0]
        peak, label = Cell(joint.load(k * pitch + s, width)), Cell(joint.splat(k, width))
        for a in loop(1, tile.n_active):
            k = tile.active[a]
            candidate = joint.load(k * pitch + s, width)
            label.set(where(candidate > peak, k, label))
            peak.set(maximum(candidate, peak))
        tile.peak.store(s, peak)
        tile.label.store(s, label)
        total += peak.to(F64) * tile.weight.load(s, width).to(F64)
    return total.fold()


@Kernel
def classify(job: Sweep, tile: Tile) -> None:
    """Label each row, and add the log-likelihood of rows and labels together."""
    tile.sums[LIKELIHOOD] += argmax(job, tile)


@Kernel
def read_labels(job: Sweep, tile: Tile) -> None:
    for s in range(tile.rows):
        tile.label[s] = job.rows.partition[tile.first + s]


@Kernel
def harden(job: Sweep, tile: Tile) -> None:
    """Responsibilities of one for each row's label, unless that is -1."""
    fill(tile.joint, job.n_components * job.pitch, 0.0)
    for s in range(tile.rows):
        if tile.label[s] >= 0:
            tile.joint[int(tile.label[s]) * job.pitch + s] = 1.0


@Kernel
def read_responsibilities(job: Sweep, tile: Tile) -> None:
    for s in range(tile.padded):
        row = job.rows.responsibilities + row_number(job, tile, s) * job.n_components
        for k in range(job.n_components):
            tile.joint[k * job.pitch + s] = row[k]


@micro
def _copy(source: Pointer, count: Int, out: Pointer) -> None:
    for s in loop(0, count):
        out[s] = source[s]


@Kernel
def write_labels(job: Sweep, tile: Tile) -> None:
    _copy(tile.label, tile.rows, job.out.labels + tile.first)


@Kernel
def write_peaks(job: Sweep, tile: Tile) -> None:
    _copy(tile.peak, tile.rows, job.out.peaks + tile.first)


@micro
def _log_density(tile: Tile) -> None:
    _per_row(tile, tile.peak, lambda peak, mass: (peak + log2(mass)) * LN2, tile.peak, tile.mass)


@Kernel
def write_densities(job: Sweep, tile: Tile) -> None:
    """log p(x_i), after `normalise`."""
    _log_density(tile)
    _copy(tile.peak, tile.rows, job.out.log_densities + tile.first)


@Kernel
@micro
def write_matrix(job: Sweep, tile: Tile) -> None:
    """The responsibilities after `normalise`, or the log2 joints before it."""
    joint = tile.joint
    pitch = job.pitch
    n_components = tile.n_active
    lanes = tile.joint.lanes
    whole = n_components - n_components % lanes
    for s in loop(0, tile.rows):
        out, scale = job.out.by_component + (tile.first + s) * n_components, tile.weight[s]
        for k in loop(0, whole, lanes):
            column = (joint + k * pitch + s).gather([lane * pitch for lane in range(lanes)])
            out.store(k, column * scale)
        for k in loop(whole, n_components):
            out[k] = joint[k * pitch + s] * scale


@Kernel
@micro
def top_two(job: Sweep, tile: Tile) -> None:
    """As `classify`, but it writes pairs: K times the likeliest component, plus the next; and the
    entropy between them, or `NOISE_ROW` if noise is likelier."""
    joint = tile.joint
    lanes = tile.joint.lanes
    exp2 = exp2_above(tile.joint.scalar(-150))
    total = Cell(joint.splat(0, lanes))
    for s in loop(0, tile.padded, lanes):
        peak, below = Cell(joint.load(s, lanes)), Cell(joint.splat(-math.inf, lanes))
        first, second = Cell(joint.splat(0, lanes)), Cell(joint.splat(0, lanes))
        for k in loop(1, job.n_components):
            candidate = joint.load(k * job.pitch + s, lanes)
            second.set(where(candidate > peak, first, where(candidate > below, k, second)))
            below.set(where(candidate > peak, peak, maximum(candidate, below)))
            first.set(where(candidate > peak, k, first))
            peak.set(maximum(candidate, peak))
        total += peak * tile.weight.load(s, lanes)
        noise = joint.load((tile.n_active - 1) * job.pitch + s, lanes)  # or the last component
        gap = maximum(below - peak, -150.0)
        odds = exp2(gap)
        tile.label.store(s, first * job.n_components + second)
        entropy = (log2(odds + 1.0) - gap * odds / (odds + 1.0)) * LN2
        tile.peak.store(s, where(noise > peak, NOISE_ROW, entropy))
    tile.sums[LIKELIHOOD] += total.fold()
    _copy(tile.label, tile.rows, job.out.pairs + tile.first)
    _copy(tile.peak, tile.rows, job.out.entropies + tile.first)
