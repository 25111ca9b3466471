"""Ordering the rows so that a tile's are alike, and deciding when that pays."""

import math

from ...compiler import Doubles, Kernel, micro, routine
from ...compiler.simd import I64, loop, maximum, minimum, where
from ...elementary import fill
from ...vectors import largest, ranked
from ..densities import TO_BITS
from ..packing import row_number
from ..pruning_state import SHELLS, Pruning
from ..responsibilities import argmax
from ..sums import COMPUTED, KEPT, MATTERED, SLAB_HEADER
from ..tiles import Sweep, Tile

# Times `worth_keeping`, of pairs of row and component: tiles keep 3 times as many.
_WORTH_TRYING = 0.35
# Ordering the rows again costs a full pass, so it waits for this many passes' worth of pairs, and
# four times as many the next time. On image descriptors, 1.3 and 8 each compute 6% more in all.
_FIRST_BUDGET, _GROWTH = 2.2, 4.0


@micro
def write_keys(job: Sweep, tile: Tile, state: Pruning) -> None:
    """A row's likeliest component, and its shell in that. Rows of no weight go last."""
    argmax(job, tile)
    typical = tile.peak.scalar(job.d) * TO_BITS**2
    for s in loop(0, tile.rows):
        k = tile.label[s].to(I64)
        square = minimum(maximum(job.panels[k * job.panel_size] - tile.peak[s], 0.0), 1e30)
        shell = (square / (square + typical) * (SHELLS - 1)).to(I64)
        k = where(tile.weight[s] > 0.0, k, job.n_components)
        state.keys[row_number(job, tile, s)] = k * SHELLS + shell


@routine
def _measure_from(job: Sweep, a: int, turns: Doubles, count: int, out: Doubles) -> None:
    """Four times Bhattacharyya's distance to some components, by their factors' diagonals."""
    for i in range(count):
        b = int(turns[i])
        squares = 0.0
        ratios = 1.0
        for j in range(job.d):
            u = job.factors[a * job.factor_stride + j * job.diagonal_stride]
            v = job.factors[b * job.factor_stride + j * job.diagonal_stride]
            ratio, gap = u / v + v / u, job.means[a * job.d + j] - job.means[b * job.d + j]
            squares, ratios = squares + gap * u * gap * v / ratio, min(ratios * ratio / 2, 1e300)
        out[i] = min(1e300, squares + 2 * math.log(ratios))


@routine
def _arrange(job: Sweep) -> None:
    """Put similar components side by side: halve them again and again, by their distance from an
    outermost one."""
    state, size, parts = job.pruning, job.n_components, 1
    for k in range(size):
        state.turns[k] = k
    while parts < size:
        for part in range(parts):
            first, distances = part * size // parts, state.distances
            turns, count = state.turns + first, (part + 1) * size // parts - first
            _measure_from(job, int(turns[0]), turns, count, distances)
            _measure_from(job, int(turns[largest(distances, count)]), turns, count, distances)
            most = max(distances[largest(distances, count)], 1e-300)
            for i in range(count):  # each key ends in its component's number
                turns[i] += int(distances[i] / most * 1e6) * size
            ranked(turns, count, (2 * part + 1) * size // (2 * parts) - first)
            for i in range(count):
                turns[i] = int(turns[i]) % size
        parts *= 2


@routine
def _order_rows(job: Sweep, tiles: int) -> None:
    """By a counting sort. The components' shells go outwards and inwards in turn, so that even a
    tile that spans two has rows of one density."""
    state, size, before = job.pruning, job.n_components, 0
    fill(state.starts, (size + 1) * SHELLS, 0)
    for i in range(job.rows.n):
        state.starts[state.keys[i]] += 1
    _arrange(job)
    for rank in range(size + 1):
        k = int(state.turns[rank]) if rank < size else size
        for shell in range(SHELLS):
            key = k * SHELLS + (SHELLS - 1 - shell if rank % 2 else shell)
            before, state.starts[key] = before + state.starts[key], before
    for i in range(job.rows.n):
        state.row_order[state.starts[state.keys[i]]] = i
        state.starts[state.keys[i]] += 1
    fill(state.levels, tiles, -math.inf)
    state.size = 0
    state.spent = 0.0
    state.stride = int(0.618 * tiles)
    divisor = 0
    while divisor != 1:  # a stride with no common divisor visits every tile
        state.stride += 1
        divisor, rest = tiles, state.stride
        while rest:
            divisor, rest = rest, divisor % rest


@Kernel
def review(job: Sweep, item: int, worker: int) -> None:
    """After the merge: whether the next pass is pruned, and whether it writes keys."""
    state = job.pruning
    size = job.n_components
    kept = 0.0
    computed = 0.0
    mattered = 0.0
    tiles = (job.rows.n + job.cuts[3] - 1) // job.cuts[3]
    if job.team.is_stopped or not abs(job.log_likelihood) < math.inf:
        state.size = 0
        return
    for k in range(size):
        kept += job.sums[SLAB_HEADER + k * job.component_size + KEPT] / job.rows.n / size
    for slab in range(job.slabs):
        computed += job.sums[slab * job.slab_size + COMPUTED] / tiles / size
        mattered += job.sums[slab * job.slab_size + MATTERED] / tiles / size
    state.size, state.spent, state.n_passes = size, state.spent + computed, state.n_passes + 1
    worth_keeping = state.worth_keeping - (0.0 if job.rows.column_stride == 1 else state.scattered)
    is_promising = kept < _WORTH_TRYING * worth_keeping / (1 + state.n_misses)
    if not state.needs_no_keys and (state.is_on or is_promising):
        state.budget = state.budget * _GROWTH if state.is_on else _FIRST_BUDGET
        state.is_on = state.needs_no_keys = 1
        _order_rows(job, tiles)
    elif state.is_on and mattered > worth_keeping:
        state.is_on, state.n_misses = 0, 2 * state.n_misses + 1
    elif state.is_on:
        state.needs_no_keys = state.spent < state.budget
    else:  # from a broad start, it is the second pass that shows promise
        state.needs_no_keys = not is_promising and state.n_passes > 1
