"""The stage that picks a tile's components, and computes their joints."""

import math
from collections.abc import Callable, Iterator
from typing import cast

from ...compiler import Kernel, call, micro
from ...compiler.simd import F64, I64, Cell, Int, Pointer, Value, loop, maximum, minimum, prefetch
from ...elementary import LN2, epsilon, fill
from ..pruning_state import CHUNK, Pruning
from ..sums import COMPUTED, MATTERED
from ..tiles import Sweep, Tile
from .ordering import write_keys


@micro
def _carry(job: Sweep, tile: Tile, state: Pruning, bounds: Pointer) -> None:
    """NaN becomes zero. It also starts to fetch the next tile's."""
    ahead = state.bounds.address + 4 * (tile.ahead // job.tile_rows * state.pitch)
    for k in loop(0, job.n_components, CHUNK):
        for line in range(0, 4 * CHUNK, 64):
            prefetch(ahead + 4 * k + line)
        stretched = bounds.load(k, CHUNK) * state.stretches.load(k, CHUNK)
        bounds.store(k, minimum(maximum(stretched - state.shifts.load(k, CHUNK), 0.0), 1e18))


def _members(mask: Value, first: Int) -> Iterator[Value]:
    left = Cell(mask)
    for _ in loop(0, mask.apply("ctpop")):
        yield first + left.apply("cttz", True)
        left.set(left & (left - 1))


@micro
def _choose(job: Sweep, tile: Tile, state: Pruning, bounds: Pointer, level: Value) -> None:
    """Activate the components that may pass the level and are not yet `chosen`: a bit for each."""
    count, size = Cell(0), job.n_components
    for first in loop(0, size, CHUNK):
        bound, chosen = bounds.load(first, CHUNK), tile.chosen + first // CHUNK
        is_below = state.reaches.load(first, CHUNK) - bound * bound <= level
        real = Cell(-1) >> (CHUNK - minimum(size - first, CHUNK))
        new = ((is_below.bitmask() | chosen[0]) ^ -1) & real
        chosen[0] = chosen[0] | new
        for k in _members(new, first):
            tile.active[count] = k
            count += 1
    tile.n_active = cast(int, count)


@micro
def _extreme(values: Pointer, padded: Int, pick: Callable[[Value, Value], Value]) -> Value:
    found = Cell(values.load(0, values.packet))
    for s in loop(values.packet, padded, values.packet):
        found.set(pick(values.load(s, values.packet), found))
    return found.fold(pick).to(F64)


@micro
def _absorb(job: Sweep, tile: Tile, bounds: Pointer) -> Value:
    """Raise the rows' peaks by the active joints, and renew their bounds. Returns the lowest."""
    peaks, padded, packet = tile.peak, tile.padded, tile.peak.packet
    for at in loop(0, tile.n_active):
        k = tile.active[at]
        joint, top = tile.joint + k * job.pitch, Cell(peaks.splat(-math.inf, packet))
        for s in loop(0, padded, packet):
            values = joint.load(s, packet)
            top.set(maximum(values, top))
            peaks.store(s, maximum(values, peaks.load(s, packet)))
        # The margins are for the joints' own rounding.
        square = (job.panels[k * job.panel_size] - top.fold(maximum)) * 0.999 - 0.01
        bounds[k] = minimum(maximum(square, 0.0), 1e36).apply("sqrt")
    return _extreme(peaks, padded, minimum)


@micro
def _keep_those_that_matter(job: Sweep, tile: Tile, state: Pruning, slack: Value) -> None:
    """Of the chosen, in order. NaN matters, so that an overflow shows in the likelihood."""
    count = Cell(0)
    peaks = tile.peak
    packet = tile.peak.packet
    for first in loop(0, job.n_components, CHUNK):
        for k in _members(tile.chosen[first // CHUNK], first):
            joint = tile.joint + k * job.pitch
            cutoff = state.cutoffs[k] + slack
            matters = Cell(0)
            for s in loop(0, tile.padded, packet):
                is_below = joint.load(s, packet) - peaks.load(s, packet) <= cutoff
                matters.set(matters | (is_below.bitmask() ^ -1).to(I64, signed=False))
            tile.active[count] = k
            count += 1 - matters.equals(0).to(I64, signed=False)
    tile.n_active = cast(int, count)


@Kernel
def joints(job: Sweep, tile: Tile) -> None:
    """Stands in for the density stage. The components that passed the tile's last level give each
    row a peak, and the lowest of those sets the level for the rest."""
    state = job.pruning
    if job.is_ordered:
        number = tile.first // job.tile_rows
        bounds, level = state.bounds + number * state.pitch, state.levels[number]
        heaviest = max(_extreme(tile.weight, tile.padded, maximum), state.mean_weight)
        slack = math.log(epsilon(tile.x) / 2 / heaviest) / LN2
        _carry(job, tile, state, bounds)
        fill(tile.peak, tile.padded, -math.inf)
        fill(tile.chosen, state.pitch // CHUNK, 0)
        for _ in range(2):
            _choose(job, tile, state, bounds, level)
            tile.sums[COMPUTED] += tile.n_active
            if tile.n_active:
                call(job.density, job, tile)
            level = _absorb(job, tile, bounds) + slack
        state.levels[number] = level
        _keep_those_that_matter(job, tile, state, slack)
        tile.sums[MATTERED] += tile.n_active
    else:
        call(job.density, job, tile)
    if not state.needs_no_keys:
        write_keys(job, tile, state)
