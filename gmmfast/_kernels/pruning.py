"""Skipping the components that cannot matter to a tile, exactly.

Rows are ordered by their likeliest component, so that a tile's rows are alike. Each pair of tile and
component carries a lower bound b on the rows' whitened distances, as in Elkan's k-means. When the
component changes from (m, U) to (m', U'),

    b' = stretch * b - |U'^T (m - m')|,   where stretch is the least singular value of inv(U) U'.

A pair is computed only if its bound allows a responsibility above rounding of the component's own
mass, which is the test that the moments apply to a row. The state holds the mixture that its bounds
are of, so any other may follow: a jump, a step back, or another start.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .densities import TO_BITS
from .elementary import LN2, add_multiple, dot, epsilon, fill
from .jit import routine_kernel
from .records import Doubles, Indices, Record, Singles, call, fields
from .responsibilities import argmax
from .routines import routine
from .simd import F64, I64, Cell, Int, Pointer, Value, loop, maximum, micro, minimum, prefetch, where
from .solver.vectors import largest
from .tiles import COMPUTED, KEPT, MATTERED, SLAB_HEADER, Sweep, Tile, row_number
from .workspace import Blueprint, Place

CHUNK = 64  # components whose bounds are tested at once
# An ordered pass that skips nothing takes 1.1 to 1.6 times a plain one. So it is tried where few
# pairs of row and component matter, and given up where most pairs of tile and component do.
_WORTH_TRYING, _WORTH_KEEPING = 0.3, 0.7
_SHELLS = 64  # by distance, in each component. On image descriptors they save a third of the pairs
# Ordering the rows again costs a full pass, so it waits for this many passes' worth of pairs, and
# four times as many the next time. On image descriptors, 1.3 and 8 each compute 6% more in all.
_FIRST_BUDGET, _GROWTH = 2.2, 4.0


@fields
class Pruning(Record):
    """Arrays have an entry for each component, unless they give a shape."""

    pitch: int  # K, in whole chunks
    cell: int  # elements in a factor
    is_square: int
    bounds: Singles  # (tiles, pitch), in the units of `densities`
    levels: Doubles  # (tiles,): what a component had to reach in the last pass
    row_order: Indices  # (n,)
    keys: Indices  # (n,): see `_write_keys`
    starts: Indices  # (K + 1, shells): for sorting by them
    # The mixture of the last pass, and the change to this one.
    size: int  # or zero, if the bounds say nothing
    means: Doubles
    factors: Doubles
    stretches: Singles
    shifts: Singles
    margins: Doubles  # see `_stretch`
    matrices: Doubles  # (workers, 2, cell): scratch
    cutoffs: Doubles  # log2 of its share
    reaches: Singles  # its constant, less that
    mean_weight: float
    # When to order the rows.
    is_on: int
    stride: int
    n_passes: int
    needs_no_keys: int
    n_misses: int  # times that it was turned off
    spent: float  # full passes' worth of densities, since the rows were ordered
    budget: float


class Room(NamedTuple):
    """What the state's sizes follow from."""

    n: int
    d: int
    size: int
    cell: int  # elements in a factor
    factors: int  # how many there are
    tile_rows: int = 0

    @property
    def tiles(self) -> int:
        return -(-self.n // self.tile_rows)

    @property
    def pitch(self) -> int:
        return -(-self.size // CHUNK) * CHUNK

    @property
    def n_bytes(self) -> int:
        """Besides each worker's two matrices."""
        mixture = self.factors * self.cell + self.pitch * (self.d + 6 + _SHELLS)
        return self.tiles * (4 * self.pitch + 8) + 8 * self.n + 8 * mixture

    def lay_out(self, blueprint: Blueprint, workers: int) -> Place:
        array, (n, d, size, cell, factors, _) = blueprint.array, self
        return blueprint.record(
            Pruning,
            pitch=self.pitch,
            cell=cell,
            is_square=cell > d,
            bounds=array(self.tiles * self.pitch, "float32", is_zeroed=False),
            levels=array(self.tiles),
            row_order=array(n, "int32", is_zeroed=False),
            keys=array(n, "int32", is_zeroed=False),
            starts=array((size + 1) * _SHELLS, "int32", is_zeroed=False),
            means=array(size * d),
            factors=array(factors * cell, is_zeroed=False),
            matrices=array(workers * 2 * max(cell, d), is_zeroed=False),
            **{name: array(size) for name in ("margins", "cutoffs")},
            **{name: array(self.pitch, "float32") for name in ("stretches", "shifts", "reaches")},
        )


@routine
def _is_below(matrix: Doubles, limit: float, root: Doubles, d: int) -> int:
    """Whether every eigenvalue is below the limit: limit I - matrix then has a Cholesky root."""
    for i in range(d):
        row = root + i * d
        for j in range(i):
            row[j] = (-matrix[i * d + j] - dot(row, root + j * d, j)) * root[j * d + j]
        pivot = limit - matrix[i * d + i] - dot(row, row, i)
        if not pivot > 0:
            return 0
        row[i] = 1 / math.sqrt(pivot)
    return 1


@routine
def _stretch(job: Sweep, k: int, old: Doubles, new: Doubles, scratch: Doubles) -> float:
    """At most the least singular value of inv(old) new. `old` is used up."""
    state, d, most = Pruning(job.pruning), job.d, 0.0
    if not state.is_square:
        for j in range(state.cell):
            most = max(most, old[j] / new[j])
        return 1 / most
    for later in range(d):  # T = inv(new) old, in place
        i = d - 1 - later
        for j in range(i + 1, d):
            add_multiple(old + i * d + j, old + j * d + j, -new[i * d + j], d - j)
        for j in range(i, d):
            old[i * d + j] /= new[i * d + i]
    for i in range(d):
        for j in range(i + 1):
            scratch[i * d + j] = dot(old + i * d + i, old + j * d + i, d - i)
        most = max(most, scratch[i * d + i])
    # The largest eigenvalue of T T^T is above its diagonal, by about as much as last time.
    margin = max(state.margins[k] / 2, 1e-3)
    while not _is_below(scratch, most * (1 + margin), scratch + d * d, d):
        margin *= 2
        if margin > 2 * d:
            return 0.0
    state.margins[k] = margin
    return 1 / math.sqrt(most * (1 + margin))


@routine
def _shift(job: Sweep, k: int, new: Doubles, whitened: Doubles) -> float:
    """How far the mean has moved, in the new whitened units."""
    state, d = Pruning(job.pruning), job.d
    fill(whitened, d, 0.0)
    for i in range(d):
        move = job.means[k * d + i] - state.means[k * d + i]
        if state.is_square:
            add_multiple(whitened + i, new + i * d + i, move, d - i)
        else:
            whitened[i] = move * new[i * job.diagonal_stride]
        state.means[k * d + i] = job.means[k * d + i]
    return TO_BITS * math.sqrt(dot(whitened, whitened, d))


@routine_kernel
def drift(job: Sweep, k: int, worker: int) -> None:
    """Before the tiles: how component k has changed. The margins cover the bounds' rounding."""
    state, size = Pruning(job.pruning), job.n_components
    if not k:
        job.is_ordered, job.row_order, job.stride = state.is_on, state.row_order, state.stride
        job.slabs, job.tile_rows = job.cuts[2 * state.is_on], job.cuts[2 * state.is_on + 1]
        state.mean_weight = 0.0
        for other in range(size):
            state.mean_weight += job.shares[other]
    state.cutoffs[k] = math.log(job.shares[k]) / LN2
    state.reaches[k] = job.panels[k * job.panel_size] - state.cutoffs[k]
    if not state.is_on:
        return
    new, old = job.factors + k * job.factor_stride, state.factors + k * job.factor_stride
    scratch = state.matrices + worker * 2 * max(state.cell, job.d)
    state.shifts[k] = _shift(job, k, new, scratch) * (1 + 1e-6)
    if job.factor_stride or not k:
        stretch = _stretch(job, k, old, new, scratch) * (1 - 1e-6) if state.size == size else 0.0
        fill(state.stretches + k, 1 if job.factor_stride else size, stretch)
        for at in range(state.cell):
            old[at] = new[at]


@micro
def _carry(job: Sweep, tile: Tile, state: Pruning, bounds: Pointer) -> None:
    """NaN becomes zero. It also starts to fetch the next tile's."""
    ahead = state.pointer_to("bounds")[0] + 4 * (tile.ahead // job.tile_rows * state.pitch)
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
    tile.n_active = count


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
    count, peaks, packet = Cell(0), tile.peak, tile.peak.packet
    for first in loop(0, job.n_components, CHUNK):
        for k in _members(tile.chosen[first // CHUNK], first):
            joint, cutoff, matters = tile.joint + k * job.pitch, state.cutoffs[k] + slack, Cell(0)
            for s in loop(0, tile.padded, packet):
                is_below = joint.load(s, packet) - peaks.load(s, packet) <= cutoff
                matters.set(matters | (is_below.bitmask() ^ -1).to(I64, signed=False))
            tile.active[count] = k
            count += 1 - matters.equals(0).to(I64, signed=False)
    tile.n_active = count


@micro
def _write_keys(job: Sweep, tile: Tile, state: Pruning) -> None:
    """A row's likeliest component, and its shell in that. Rows of no weight go last."""
    argmax(job, tile)
    typical = tile.peak.scalar(job.d) * TO_BITS**2
    for s in loop(0, tile.rows):
        k = tile.label[s].to(I64)
        square = minimum(maximum(job.panels[k * job.panel_size] - tile.peak[s], 0.0), 1e30)
        shell = (square / (square + typical) * (_SHELLS - 1)).to(I64)
        k = where(tile.weight[s] > 0.0, k, job.n_components)
        state.keys[row_number(job, tile, s)] = k * _SHELLS + shell


@routine_kernel
def joints(job: Sweep, tile: Tile) -> None:
    """Stands in for the density stage. The components that passed the tile's last level give each
    row a peak, and the lowest of those sets the level for the rest."""
    state = Pruning(job.pruning)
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
        _write_keys(job, tile, state)


@routine
def _order_rows(job: Sweep, tiles: int) -> None:
    """By a counting sort. Components go by their volume, and their shells outwards and inwards in
    turn, so that even a tile that spans two has rows of one density."""
    state, size, before = Pruning(job.pruning), job.n_components, 0
    fill(state.starts, (size + 1) * _SHELLS, 0)
    for i in range(job.n):
        state.starts[state.keys[i]] += 1
    for k in range(size):
        state.cutoffs[k] = max(-1e300, float(state.reaches[k]))
    for rank in range(size + 1):
        k = size
        if rank < size:
            k = largest(state.cutoffs, size)
            state.cutoffs[k] = -math.inf
        for shell in range(_SHELLS):
            key = k * _SHELLS + (_SHELLS - 1 - shell if rank % 2 else shell)
            before, state.starts[key] = before + state.starts[key], before
    for i in range(job.n):
        state.row_order[state.starts[state.keys[i]]] = i
        state.starts[state.keys[i]] += 1
    fill(state.levels, tiles, -math.inf)
    state.size, state.spent, state.stride, divisor = 0, 0.0, int(0.618 * tiles), 0
    while divisor != 1:  # a stride with no common divisor visits every tile
        state.stride += 1
        divisor, rest = tiles, state.stride
        while rest:
            divisor, rest = rest, divisor % rest


@routine_kernel
def review(job: Sweep, item: int, worker: int) -> None:
    """After the merge: whether the next pass is pruned, and whether it labels the rows."""
    state, size, kept, computed, mattered = Pruning(job.pruning), job.n_components, 0.0, 0.0, 0.0
    tiles = (job.n + job.cuts[3] - 1) // job.cuts[3]
    if job.team.is_stopped or not abs(job.log_likelihood) < math.inf:
        state.size = 0
        return
    for k in range(size):
        kept += job.sums[SLAB_HEADER + k * job.component_size + KEPT] / job.n / size
    for slab in range(job.slabs):
        computed += job.sums[slab * job.slab_size + COMPUTED] / tiles / size
        mattered += job.sums[slab * job.slab_size + MATTERED] / tiles / size
    state.size, state.spent, state.n_passes = size, state.spent + computed, state.n_passes + 1
    is_promising = kept < _WORTH_TRYING / (1 + state.n_misses)
    if not state.needs_no_keys and (state.is_on or is_promising):
        state.budget = state.budget * _GROWTH if state.is_on else _FIRST_BUDGET
        state.is_on = state.needs_no_keys = 1
        _order_rows(job, tiles)
    elif state.is_on and mattered > _WORTH_KEEPING:
        state.is_on, state.n_misses = 0, 2 * state.n_misses + 1
    elif state.is_on:
        state.needs_no_keys = state.spent < state.budget
    else:  # from a broad start, it is the second pass that shows promise
        state.needs_no_keys = not is_promising and state.n_passes > 1
