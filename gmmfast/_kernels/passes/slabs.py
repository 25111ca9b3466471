"""Running a pass: its steps, and the order in which threads take its tiles.

Each slab has sums of its own, to which its tiles are added in order. Usually a thread takes a whole
slab. Large sums allow few slabs, so with more threads than that a pass goes in waves: threads take
the E step by tiles, and then the moments by slab and component. Each sum gets the same terms in the
same order either way, so the number of threads changes no bit.
"""

from ..compiler import Kernel, call, routine
from ..elementary import add_multiple, fill
from ..threads.team import for_each, share
from .sums import SLAB_HEADER
from .tiles import Sweep, Tile

ONCE, EACH_COMPONENT, EACH_SLAB = range(3)


@routine
def run_pass(job: Sweep, first_step: int) -> None:
    """A step is a kernel or zero, what its items are, and whether they are worth sharing."""
    for at in range(3 * first_step, 3 * job.n_steps, 3):
        kernel, each = job.steps[at], job.steps[at + 1]
        items = job.slabs if each == EACH_SLAB else job.n_components if each else 1
        if kernel:
            share(job.team, kernel, job, items, job.steps[at + 2])
    if not job.team.is_busy:
        job.team.passes += 1


@routine
def _respond(job: Sweep, tile: Tile, slab: int, index: int) -> int:
    """Run the stages before the moments on a slab's tile. Returns whether it has such a tile."""
    unit = job.tile_rows if job.is_ordered else job.packet
    units = (job.rows.n + unit - 1) // unit
    first = slab * units // job.slabs * unit + index * job.tile_rows
    stop = min((slab + 1) * units // job.slabs * unit, job.rows.n)
    tile.rows = 0
    if first >= stop or job.team.is_stopped:
        return 0
    tile.ahead = first + job.tile_rows
    if job.is_ordered:  # neighbours have the same components, so they are dealt far apart
        first, stop = first // unit * job.stride % units * unit, job.rows.n
        tile.ahead = (first // unit + job.stride) % units * unit
    tile.first = first
    tile.rows = min(job.tile_rows, stop - first)
    tile.is_transposed = 0
    tile.padded = (tile.rows + job.packet - 1) // job.packet * job.packet
    size = job.n_components
    lists_all = tile.n_active == size and tile.active[size - 1] == size - 1
    if not (lists_all or (job.is_ordered and job.pruning)):  # which lists its own
        tile.n_active = size
        for k in range(size):
            tile.active[k] = k
    for stage in range(job.n_stages):
        call(job.stages[stage], job, tile)
    return 1


@routine
def _add_moments(job: Sweep, tile: Tile, first: int, stop: int) -> None:
    """Of the active components in this range, a group at a time."""
    active, at = tile.active, 0
    while at < tile.n_active and active[at] < first:
        at += 1
    while at < tile.n_active and active[at] < stop:
        tile.low = at
        end = min((active[at] // job.group + 1) * job.group, stop)
        while at < tile.n_active and active[at] < end:
            at += 1
        tile.high = at
        if job.reweigh:
            call(job.reweigh, job, tile)
        call(job.moments, job, tile)


@routine
def _sweep_slab(job: Sweep, slab: int, worker: int) -> None:
    tile, index = job.tiles[worker], 0
    tile.sums = job.sums + slab * job.slab_size
    fill(tile.sums, job.slab_size, 0.0)
    while _respond(job, tile, slab, index):
        index += 1
        if job.moments:
            _add_moments(job, tile, 0, job.n_components)


SWEEP_SLAB = Kernel(_sweep_slab)


@routine
def are_enough(slabs: int, workers: int) -> int:
    """Whether whole slabs keep the workers busy for three quarters of the time."""
    return 4 * slabs >= 3 * ((slabs + workers - 1) // workers * workers)


@routine
def _hold(job: Sweep, wave: int, depth: int, item: int) -> None:
    """A wave has `depth` tiles of each slab."""
    waves = job.waves
    tile = waves.held[wave % 2 * waves.n_held + item]
    tile.sums = tile.header  # until it is that tile's turn
    fill(tile.sums, SLAB_HEADER, 0.0)
    if _respond(job, tile, item // depth, wave * depth + item % depth) and waves.transpose:
        call(waves.transpose, job, tile)


@routine
def _add_range(job: Sweep, wave: int, depth: int, ranges: int, item: int, worker: int) -> None:
    """The moments of one slab's held tiles, for one of these ranges of components."""
    waves, slab, size = job.waves, item % job.slabs, job.n_components
    view, grains = waves.views[worker], (size + job.grain - 1) // job.grain
    first = item // job.slabs * grains // ranges * job.grain
    stop = min((item // job.slabs + 1) * grains // ranges * job.grain, size)
    view.sums = job.sums + slab * job.slab_size
    if not wave:
        start = SLAB_HEADER + first * job.component_size if first else 0
        fill(view.sums + start, SLAB_HEADER + stop * job.component_size - start, 0.0)
    for at in range(slab * depth, (slab + 1) * depth):
        tile = waves.held[wave % 2 * waves.n_held + at]
        if tile.rows and not job.team.is_stopped:
            add_multiple(view.sums, tile.sums, 1.0, 0 if first else SLAB_HEADER)
            view.first, view.rows, view.padded = tile.first, tile.rows, tile.padded
            view.x, view.by_row, view.is_transposed = tile.x, tile.by_row, tile.is_transposed
            view.weight, view.joint, view.distances = tile.weight, tile.joint, tile.distances
            view.active, view.n_active, view.label = tile.active, tile.n_active, tile.label
            view.errors, view.reciprocals = tile.errors, tile.reciprocals
            _add_moments(job, view, first, stop)


@routine
def _take(job: Sweep, wave: int, depth: int, ranges: int, item: int, worker: int) -> None:
    """The last wave's moments, and then this one's E step, whose many pieces level the loads."""
    adding = job.slabs * ranges if wave else 0
    if item < adding:
        _add_range(job, wave - 1, depth, ranges, item, worker)
    else:
        _hold(job, wave, depth, item - adding)


@Kernel
def sweep_in_waves(job: Sweep) -> None:
    team, slabs = job.team, job.slabs
    if are_enough(slabs, team.workers):
        for_each(team, slabs, 1, _sweep_slab, job)
        return
    depth = job.waves.n_held // slabs
    ranges = min(
        (job.n_components + job.grain - 1) // job.grain, (2 * team.workers + slabs - 1) // slabs
    )
    longest = ((job.rows.n + slabs - 1) // slabs + job.packet) // job.tile_rows + 1
    count = (longest + depth - 1) // depth
    for wave in range(count + 1):
        items = slabs * ((ranges if wave else 0) + (depth if wave < count else 0))
        for_each(team, items, 1, _take, job, wave, depth, ranges)
