"""Stages of k-means++ and Lloyd's algorithm. Distances come from the spherical density stage."""

import math

from ..compiler import Kernel, micro
from ..compiler.simd import I64, Cell, Int, Value, loop, maximum, minimum, prefetch, where
from ..compiler.target import PACKET_REGISTERS
from ..elementary import LN2
from .moments import Moments, transpose_once
from .sums import COUNT, FIRSTS, MEANS, SLAB_HEADER
from .tiles import Sweep, Tile


@micro
def _tally(job: Sweep, tile: Tile) -> None:
    """With features as lanes. It leaves the memory bus idle, so it fetches the next tile's rows."""
    d = job.d
    wide = job.wide
    size = job.component_size
    lanes = tile.x.lanes
    step = job.rows.row_stride * job.item_bytes
    ahead = job.rows.X.address + tile.ahead * step
    by_row, labels, weights, centres = tile.by_row, tile.label, tile.weight, job.centres
    first = tile.sums + SLAB_HEADER
    for s in loop(0, tile.rows):
        k, weight = labels[s].to(I64), weights[s]
        sums, centre, row = first + k * size, centres + k * wide, by_row + s * wide
        sums[COUNT] = sums[COUNT] + weight
        for j in loop(0, d, lanes):
            prefetch(ahead + s * step + j * 8)
            sums.increase(FIRSTS + j, (row.load(j, lanes) - centre.load(j, lanes)) * weight)


@micro
def _tally_cluster(job: Sweep, tile: Tile, k: Int) -> None:
    """With rows as lanes, and every other cluster's masked."""
    d = job.d
    x = tile.x
    packet = tile.x.packet
    masked = tile.kept
    sums, count = tile.sums + SLAB_HEADER + k * job.component_size, Cell(x.splat(0, packet))
    for s in loop(0, tile.padded, packet):
        weight = where(tile.label.load(s, packet).equals(k), tile.weight.load(s, packet), 0.0)
        masked.store(s, weight)
        count += weight
    sums[COUNT] += count.fold()
    for j in loop(0, d):
        centre, total = job.centres[k * job.wide + j], Cell(x.splat(0, packet))
        for s in loop(0, tile.padded, packet):
            total += (x.load(s * d + j * packet, packet) - centre) * masked.load(s, packet)
        sums[FIRSTS + j] += total.fold()


@Kernel
def tally(job: Sweep, tile: Tile) -> None:
    """Add each row to the count and first moments of its label. A row at a time, each addition
    waits for the last, which is slower for fewer clusters than a register has lanes."""
    if job.n_components * PACKET_REGISTERS <= job.packet:
        for k in range(job.n_components):
            _tally_cluster(job, tile, k)
    else:
        transpose_once(job, tile)
        _tally(job, tile)


@Kernel
@micro
def classify_with_margin(job: Sweep, tile: Tile) -> None:
    """label = the nearest centre; peak = how much farther the next is."""
    joint, pitch, width = tile.joint, job.pitch, tile.joint.packet
    for s in loop(0, tile.padded, width):
        peak, below = Cell(joint.load(s, width)), Cell(joint.splat(-math.inf, width))
        label = Cell(joint.splat(0, width))
        for k in loop(1, job.n_components):
            candidate = joint.load(k * pitch + s, width)
            label.set(where(candidate > peak, k, label))
            below.set(maximum(minimum(candidate, peak), below))
            peak.set(maximum(candidate, peak))
        near, far = ((each.apply("fabs") * (2 * LN2)).apply("sqrt") for each in (peak, below))
        tile.label.store(s, label)
        tile.peak.store(s, far - near)


@micro
def _potential(job: Sweep, tile: Tile, k: Int) -> Value:
    joint, weight = tile.joint + k * job.pitch, tile.weight
    closest, out = job.out.closest + tile.first, job.out.potentials + k * job.rows.n + tile.first
    lanes = closest.lanes
    whole, partial = tile.rows - tile.rows % lanes, Cell(closest.splat(0, lanes))
    for s in loop(0, whole, lanes):
        nearer = minimum(0.0 - joint.load(s, lanes) * weight.load(s, lanes), closest.load(s, lanes))
        out.store(s, nearer)
        partial += nearer
    total = Cell(partial.fold())
    for s in loop(whole, tile.rows):
        out[s] = nearer = minimum(0.0 - joint[s] * weight[s], closest[s])
        total += nearer
    return total


@Kernel
def potentials(job: Sweep, tile: Tile) -> None:
    """potentials[k, i] = min(closest[i], -weight_i joint[k, i]); count k is its sum over i."""
    for k in range(job.n_components):
        tile.sums[SLAB_HEADER + k * job.component_size + COUNT] += _potential(job, tile, k)


TALLY = Moments(tally, MEANS, is_divisible=False)
POTENTIALS = Moments(potentials, MEANS, is_divisible=False)
