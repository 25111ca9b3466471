"""Stages for a noise component, and for rows of known component."""

import math

from ..compiler import Kernel, micro
from ..compiler.simd import I64, Cell, in_registers, loop, when, where
from ..elementary import LN2, dot, fill
from .responsibilities import normalise_tile
from .sums import NOISE
from .tiles import Sweep, Tile


@micro
def _leave_out_gaps(job: Sweep, tile: Tile) -> None:
    d = job.d
    x = tile.x
    packet = tile.x.packet
    joint = tile.joint + job.n_components * job.pitch
    for s in loop(0, tile.padded, packet):
        total = Cell(joint.load(s, packet))
        for j in loop(0, d):
            values = x.load(s * d + j * packet, packet)
            total += where(values.equals(values), x.splat(0, packet), job.log_widths[j])
        joint.store(s, total)


@Kernel
def add_noise(job: Sweep, tile: Tile) -> None:
    """As one more joint, which the moments do not see. It is uniform in the observed columns."""
    size, joint = job.n_components, math.log(job.noise) / LN2
    for j in range(job.d):
        joint -= job.log_widths[j]
    fill(tile.joint + size * job.pitch, tile.padded, joint)
    if job.takes_gaps:
        _leave_out_gaps(job, tile)
    tile.active[tile.n_active] = size
    tile.n_active += 1


@Kernel
def normalise_with_noise(job: Sweep, tile: Tile) -> None:
    normalise_tile(job, tile)
    tile.sums[NOISE] += dot(tile.joint + job.n_components * job.pitch, tile.weight, tile.padded)


@Kernel
@micro
def restrict(job: Sweep, tile: Tile) -> None:
    """A row of known component has no other. A register of unknown rows is left alone."""
    for s, lanes in in_registers(tile.rows, tile.joint.lanes):
        labels = job.rows.known.load(tile.first + s, lanes)
        with when((labels >= 0).bitmask().to(I64, signed=False) > 0):
            for k in loop(0, tile.n_active):
                joint = tile.joint + k * job.pitch
                joint.store(
                    s, where((labels < 0) | labels.equals(k), joint.load(s, lanes), -math.inf)
                )
