"""Stages for components with Student's t density, which follow the Gaussian joints.

A row's moments have the weight r u, for u = (nu + d) / (nu + delta) at squared distance delta.
"""

import math

from ..compiler import Kernel, micro
from ..compiler.simd import Cell, Int, Value, loop, maximum
from ..elementary import LN2, log2
from ..gamma import log_gamma
from .sums import LOGS, SHARE, SLAB_HEADER
from .tiles import Sweep, Tile


@micro
def _lift(job: Sweep, tile: Tile, k: Int, offset: Value) -> None:
    """It keeps 1 + delta / nu, and its logarithm in bits, in `distances`."""
    joint, packet = tile.joint + k * job.pitch, tile.joint.packet
    ratios = tile.distances + 2 * k * job.pitch
    peak, dof = job.panels[k * job.panel_size], job.dof[k]
    scale, power = joint.scalar(2 * LN2 / dof), joint.scalar((dof + job.d) / 2)
    top = peak + joint.scalar(offset)
    for s in loop(0, tile.padded, packet):
        ratio = (peak - joint.load(s, packet)) * scale + 1.0
        logs = log2(maximum(ratio, 1.0))
        ratios.store(s, ratio)
        ratios.store(job.pitch + s, logs)
        joint.store(s, top - logs * power + (ratio - ratio))  # NaN and infinity give NaN


@Kernel
def lift_tails(job: Sweep, tile: Tile) -> None:
    for k in range(job.n_components):
        half, power = job.dof[k] / 2, job.d / 2
        nats = log_gamma(half + power) - log_gamma(half) - power * math.log(half)
        if job.log_weights[k] > -math.inf:
            _lift(job, tile, k, nats / LN2)


@Kernel
@micro
def reweigh(job: Sweep, tile: Tile) -> None:
    """Before the moments: add up r and r log2(1 + delta / nu), and multiply r by u."""
    packet = tile.joint.packet
    for k in loop(tile.low, tile.high):
        joint, ratios = tile.joint + k * job.pitch, tile.distances + 2 * k * job.pitch
        most = joint.scalar(1.0 + job.d / job.dof[k])
        share, logs = Cell(joint.splat(0, packet)), Cell(joint.splat(0, packet))
        for s in loop(0, tile.padded, packet):
            relative = joint.load(s, packet)
            r = relative * tile.weight.load(s, packet)
            share += r
            logs += r * ratios.load(job.pitch + s, packet)
            joint.store(s, relative * most / maximum(ratios.load(s, packet), 1.0))
        sums = tile.sums + SLAB_HEADER + k * job.component_size
        sums[SHARE] = sums[SHARE] + share.fold()
        sums[LOGS] = sums[LOGS] + logs.fold()
