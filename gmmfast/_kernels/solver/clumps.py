"""Finding rows that lie far denser than a mixture says: a clump that no partition would cut out.

It is a scan statistic (Kulldorff, 1997), over balls that hold a few neighbours in a small sample.
"""

import math

from ..compiler import Doubles, Integers, Record, routine
from ..compiler.workspace import array, constant, part, shared
from ..elementary import LN2
from ..passes.responsibilities import NOISE_ROW
from ..passes.tiles import RowsRecord
from ..vectors import add, copy, inner, put, total
from .algebra import log_det, whiten
from .lloyd import Random, copy_row, uniform
from .merges import TopTwo
from .model import LayoutRecord, MixtureRecord, StatsRecord
from .scales import Columns
from .sizes import Sizes

# Of distances, for each row. At 3,000 rows the sample then has ten from a clump of 4%, and the scan
# takes as long as two iterations.
_PAIRS, _MOST_POINTS = 24, 512
_NEIGHBOURS = 8
_SIGNIFICANT = 4.0  # nats, beyond the logarithm of the number of balls: chance gives one in fifty
_SAME_ROW = 1e-12  # of its squared length: a repeat is no neighbour


def _points(sizes: Sizes) -> int:
    return min(math.isqrt(_PAIRS * sizes.n), _MOST_POINTS)


class Scan(Record):
    rows: RowsRecord = shared()
    columns: Columns = shared()
    random: Random = shared()
    top_two: TopTwo = shared()
    layout: LayoutRecord = part()
    size: int  # of the sample
    places: Integers = array(_points)  # of its rows
    pitch: int = constant(_points)
    points: Doubles = array("d", _points)
    squares: Doubles = array(_points)  # of their lengths, in the columns' scales
    levels: Doubles = array(_points)  # the log density at each
    distances: Doubles = array(_points)  # squared, from one of them; less its own square
    nearest: Integers = array(_NEIGHBOURS + 1)
    radii: Doubles = array(_NEIGHBOURS + 1)  # squared
    vector: Doubles = array(2, "d")
    # Of a ball in those scales: its dimensions, its log volume at radius one, and the radius that
    # rounding hides.
    dimensions: int
    log_volume: float
    blur: float


@routine
def _log_density(job: Scan, layout: LayoutRecord, mixture: MixtureRecord, i: int) -> float:
    """Of the likeliest component, at a row that is in `job.vector`."""
    d, k = layout.d, job.top_two.pairs[i] // mixture.size
    if job.top_two.entropies[i] == NOISE_ROW:
        return math.log(mixture.noise) - LN2 * total(mixture.log_widths, d)
    factor, whitened = mixture.factors + k * layout.stride, job.vector + d
    add(job.vector, mixture.means + k * d, -1.0, d)
    whiten(layout, whitened, factor, job.vector)
    norm = log_det(layout, factor) + d * math.log(2 * math.pi)
    return mixture.log_weights[k] - (norm + inner(whitened, whitened, d)) / 2


@routine
def _draw(job: Scan, layout: LayoutRecord, mixture: MixtureRecord) -> None:
    """Evenly by weight, among the rows with no gap."""
    rows, columns = job.rows, job.columns
    wanted = min(int(math.sqrt(_PAIRS * rows.n)), job.pitch, rows.n)
    due = uniform(job.random)
    job.size = 0
    for i in range(rows.n):
        due -= (rows.weights[i] if rows.weighted else 1.0) * wanted / rows.weight
        if due < 0 and job.size < wanted:
            due -= int(due) - 1
            copy_row(job.vector, rows, i, layout.d)
            square = 0.0
            for j in range(layout.d):
                value = (job.vector[j] - columns.middles[j]) / max(columns.scales[j], 1e-300)
                job.points[j * job.pitch + job.size] = value
                square += value * value
            job.places[job.size] = i
            job.squares[job.size] = square
            job.levels[job.size] = _log_density(job, layout, mixture, i)
            job.size += 1 if square < math.inf else 0


@routine
def _measure_ball(job: Scan) -> None:
    """In a constant column, it is as wide as a component."""
    columns, blur = job.columns, 0.0
    job.dimensions = 0
    job.log_volume = 0.0
    for j in range(job.layout.d):
        if columns.scales[j]:
            job.dimensions += 1
            job.log_volume += math.log(columns.scales[j])
            blur += (columns.steps[j] / columns.scales[j]) * (columns.steps[j] / columns.scales[j])
        else:
            job.log_volume += math.log(2 * math.pi * columns.floors[j]) / 2
    job.blur = math.sqrt(blur) / 2
    job.log_volume += LN2 * (job.dimensions % 2)
    for dimensions in range(2 + job.dimensions % 2, job.dimensions + 1, 2):
        job.log_volume += math.log(2 * math.pi / dimensions)


@routine
def _find_neighbours(job: Scan, seed: int) -> None:
    """In order, by insertion."""
    own, radii, nearest = job.squares[seed], job.radii, job.nearest
    copy(job.distances, job.squares, job.size)
    for j in range(job.layout.d):
        column = job.points + j * job.pitch
        add(job.distances, column, -2 * column[seed], job.size)
    put(radii, math.inf, _NEIGHBOURS)
    for other in range(job.size):
        square = job.distances[other] + own
        if square < radii[_NEIGHBOURS - 1] and square > _SAME_ROW * own:
            at = _NEIGHBOURS - 1
            while at and radii[at - 1] > square:
                radii[at] = radii[at - 1]
                nearest[at] = nearest[at - 1]
                at -= 1
            radii[at] = square
            nearest[at] = other


@routine
def _surprise(job: Scan, seed: int, count: int) -> float:
    """Poisson's log likelihood ratio, for the ball with this many neighbours. The mixture's density
    is taken at its highest among them."""
    if job.radii[count - 1] == math.inf:
        return 0.0
    level = job.levels[seed]
    for at in range(count):
        level = max(level, job.levels[job.nearest[at]])
    radius = math.sqrt(job.radii[count - 1]) + job.blur
    expected = level + job.log_volume + job.dimensions * math.log(radius)
    excess = math.log(count / job.size) - expected
    return count * (excess - 1 + math.exp(-excess)) if excess > 0 else 0.0


@routine
def _append(job: Scan, stats: StatsRecord, seed: int, count: int) -> None:
    """A component on that ball."""
    layout, d, last = job.layout, job.layout.d, stats.size
    mean, scatter = stats.means + last * d, stats.scatters + last * layout.cell
    _find_neighbours(job, seed)
    stats.counts[last] = weight = job.rows.weight * (count + 1) / job.size
    put(mean, 0.0, d)
    for at in range(count):
        copy_row(job.vector, job.rows, job.places[job.nearest[at]], d)
        add(mean, job.vector, 1 / count, d)
    put(scatter, 0.0, layout.cell)
    spread = weight * job.radii[count - 1] / (job.dimensions + 2) * layout.width / d
    for j in range(d):
        scatter[j * layout.column_step] += spread * job.columns.scales[j] * job.columns.scales[j]
    stats.size += 1


@routine
def add_clump(job: Scan, layout: LayoutRecord, mixture: MixtureRecord, stats: StatsRecord) -> int:
    """To statistics that have room, if there is one; after `label_rows`. Returns the component
    whose rows it takes, or -1."""
    _draw(job, layout, mixture)
    _measure_ball(job)
    most = math.log(max(job.size, 1)) + _SIGNIFICANT
    best = best_count = 0
    for seed in range(0, job.size, 2):
        _find_neighbours(job, seed)
        for count in range(_NEIGHBOURS // 2, _NEIGHBOURS + 1, _NEIGHBOURS // 2):
            surprise = _surprise(job, seed, count)
            if surprise > most:
                most = surprise
                best = seed
                best_count = count
    if not best_count:
        return -1
    _append(job, stats, best, best_count)
    return job.top_two.pairs[job.places[best]] // mixture.size
