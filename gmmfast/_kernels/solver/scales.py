"""Each column's location, scale, resolution and floor. See `_data.columns.Columns`."""

import math

from ..compiler import Doubles, Integers, Kernel, Record, routine
from ..compiler.workspace import array, constant, part, shared
from ..passes.tiles import RowsRecord
from ..threads.team import Team, for_each
from ..vectors import SumsByKey, largest, put, ranked
from .counting import fills_grid, heaviest_fraction, observed_pairs, weight_of_one

_WINDOW, _RUN = 4, 8  # distinct values in a typical spacing, and in the closest
_LEAST_WINDOWS = 16  # with fewer, one gap between clusters would fall in too many of them
_MOST_WINDOWS = 256  # whose median is within 5% of that of all
_SDS = 3  # in the length that a Gaussian's values occupy
_ROUNDING = 8 * 2.0**-52  # values closer than this, for their size, are one value
# Of the square of a column's resolution. Rounding itself adds 1/12, but from 1/18 up a component
# on one value takes a visible share of the rows on the next. A row one step away costs 25 nats.
GRID_FLOOR = 1 / 50
# Of the square of a column's finest scale, for collinear columns: seven digits above rounding.
_RELATIVE_FLOOR = 1e-9
# Of a value's spacing: the least sd that a component on several values can show. EM takes a
# narrower one down to a single value, as it does with log counts that are 90% zeros. From this sd
# up, the density at the points of a grid sums to one within 0.5%.
RESOLVED = 0.55
# Values of a column that lie farthest from their neighbours, such as a detector's limit, a mass of
# zeros, or the smallest counts on a log scale. Each has these three numbers.
N_HEAPS = 8
# A column whose values have no more copies than these has no heaps. Looking for them was a quarter
# of a spherical fit of half-precision embeddings.
_CHANCE_COPIES, _CHANCE_SHARE = 4, 0.02
_VALUE, _WIDTH, _SPACING = range(3)
_MOST_LOPSIDED = 1.5  # times the nearer neighbour's distance: the widest interval of a value
_MOST_STRETCHED = 2  # times the spacing of its neighbours. Beyond that, a gap is no resolution
_EVEN = 1.001  # the ratio of two spacings of one grid, after rounding to float32
SMALLEST, LARGEST = 1e-140, 1e140  # scales whose squares, and floors, float64 holds


class Columns(Record):
    """What is known of the columns, and of the observations behind the rows."""

    middles: Doubles = array("d")  # an observed value near the median
    scales: Doubles = array("d")  # about one sd for a Gaussian column; zero for a constant one
    units: Doubles = array("d")  # the same to divide by, so one for a constant column
    steps: Doubles = array("d")  # the least spacing, where values repeat; otherwise zero
    floors: Doubles = array("d")  # the least variance under the automatic regulariser
    round_floor: Doubles = array(1)  # the same for a spherical model
    heaps: Doubles = array("d", N_HEAPS, 3)
    is_grid: int  # rounding explains the repeated rows: see `counting`
    repeats: float = constant(1)  # the weight of one observation
    information: float = constant(1)  # the complete observations that a weight of one is worth
    heavy: float  # observations of a component that may all be one or two heavy rows

    def lend_to(self, other: "Columns") -> None:
        """Make a record in another workspace read the same values."""
        other.copy_from(self, "middles", len(self.kinds))
        other.space.lent[id(self), "columns"] = self


class Measurement(Record):
    team: Team = shared()
    rows: RowsRecord = shared()
    columns: Columns = shared()  # the result
    d: int = constant()
    ordered: Doubles  # (d, pitch): each column in order, and then its NaN. It is used up
    pitch: int
    counts: Integers = array("d")  # of distinct values
    rooms: Doubles = array("d")  # see `fills_grid`
    has_gaps: int
    is_repeated: int
    table: SumsByKey = part("n")


@routine
def guessed_floor(value: float) -> float:
    """A constant column shows no resolution. It is most often a flag that has not been set yet, so
    it gets a step of one, or its own size if that is less."""
    step = min(abs(value), 1.0) if abs(value) > SMALLEST else 1.0
    return GRID_FLOOR * step * step


@routine
def least_floor(scales: Doubles, floors: Doubles, d: int) -> float:
    """For a spherical model: of the columns that vary, if any does."""
    of_all = of_varying = math.inf
    for j in range(d):
        if floors[j] < of_all:
            of_all = floors[j]
        if scales[j] and floors[j] < of_varying:
            of_varying = floors[j]
    return of_varying if of_varying < math.inf else of_all


@routine
def is_in_range(scale: float) -> int:
    return not scale or SMALLEST < scale < LARGEST


@routine
def _gap(values: Doubles, count: int, i: int) -> float:
    """After value i. Past either end, it is the nearest gap again."""
    first = min(max(i, 0), count - 2)
    return values[first + 1] - values[first]


@routine
def _find_heaps(heaps: Doubles, values: Doubles, count: int) -> None:
    """Among distinct values in order. Each stands for the interval that is nearer to it than to
    its neighbours."""
    most = math.sqrt(GRID_FLOOR) / RESOLVED * (values[count - 1] - values[0])
    narrowest = 0
    for i in range(count):
        before, after = _gap(values, count, i - 1), _gap(values, count, i)
        width = min((before + after) / 2, _MOST_LOPSIDED * min(before, after), LARGEST)
        heap = heaps + 3 * narrowest
        if width > heap[_WIDTH]:
            earlier = _gap(values, count, i - 2) if i > 1 else 0.0
            later = _gap(values, count, i + 1) if i < count - 2 else 0.0
            heap[_VALUE] = values[i]
            heap[_WIDTH] = width
            heap[_SPACING] = min(width, _MOST_STRETCHED * max(earlier, later), most)
            for other in range(N_HEAPS):
                if heaps[3 * other + _WIDTH] < heaps[3 * narrowest + _WIDTH]:
                    narrowest = other


@routine
def _keep_spacings(rows: RowsRecord, j: int, heaps: Doubles, step: float) -> None:
    """Only where the neighbours are repeated too. Otherwise the column is continuous there."""
    for at in range(0, 3 * N_HEAPS, 3):
        heap, near = heaps + at, 0.0
        for i in range(rows.n if heap[_SPACING] > _EVEN * step else 0):
            distance = abs(rows.X[i * rows.row_stride + j * rows.column_stride] - heap[_VALUE])
            if step / 2 < distance < _EVEN * heap[_WIDTH]:
                near += rows.weights[i] if rows.weighted else 1.0
        heap[_SPACING] = heap[_SPACING] if near > 2 else 0.0


@routine
def _of_heap(columns: Columns, j: int, value: float, field: int) -> float:
    """Of the one whose interval holds this value; or zero."""
    for at in range(3 * N_HEAPS * j, 3 * N_HEAPS * (j + 1), 3):
        heap = columns.heaps + at
        if 2 * abs(value - heap[_VALUE]) < heap[_WIDTH]:
            return heap[field]
    return 0.0


@routine
def width_at(columns: Columns, j: int, value: float) -> float:
    """Of the interval that a value recorded there stands for. Zero if none of them repeats."""
    return max(_of_heap(columns, j, value, _WIDTH), columns.steps[j]) if columns.steps[j] else 0.0


@routine
def least_variance_at(columns: Columns, j: int, value: float) -> float:
    """Of a component there, unless it lies on a single value. For a flag, it is the usual floor."""
    if not columns.steps[j]:
        return 0.0
    least = min(RESOLVED * columns.steps[j], math.sqrt(GRID_FLOOR) * _SDS * columns.scales[j])
    least = max(RESOLVED * _of_heap(columns, j, value, _SPACING), least)
    return least * least


@routine
def _measure_column(job: Measurement, j: int) -> None:
    """Distinct values are those that differ by more than floating-point error.

    The scale is a third of the length that the values occupy: their typical spacing, times their
    number. Outliers and the space between clusters, however wide, are a few spacings among many.
    """
    values = job.ordered + j * job.pitch
    out = job.columns
    observed = job.rows.n
    count = 1
    while observed and values[observed - 1] != values[observed - 1]:
        observed -= 1
    if observed < job.rows.n:
        job.has_gaps = 1
    out.middles[j] = middle = values[observed // 2]
    before, step, closest = values[0], math.inf, math.inf
    copies = most_copies = 1
    for i in range(1, observed):
        value = values[i]
        copies += 1
        if value - before > _ROUNDING * max(abs(value), abs(middle)):
            step = min(step, value - values[count - 1])
            values[count] = value
            count = count + 1
            copies = 1
        most_copies = max(most_copies, copies)
        before = value
    out.scales[j] = 0.0
    out.units[j] = job.rooms[j] = 1.0
    out.steps[j] = 0.0
    out.floors[j] = guessed_floor(middle)
    put(out.heaps + 3 * N_HEAPS * j, 0.0, 3 * N_HEAPS)
    if count > 1:
        if most_copies > max(min(_CHANCE_COPIES, observed * _CHANCE_SHARE), 1) or job.is_repeated:
            _find_heaps(out.heaps + 3 * N_HEAPS * j, values, count)
            _keep_spacings(job.rows, j, out.heaps + 3 * N_HEAPS * j, step)
        window = _WINDOW if count > _LEAST_WINDOWS * _WINDOW else 1
        run = min(_RUN, count - 1)
        for i in range(count - run):
            closest = min(closest, values[i + run] - values[i])
        stride = (count - window) // _MOST_WINDOWS + 1
        n_windows = (count - window + stride - 1) // stride
        for i in range(n_windows):
            values[i] = values[i * stride + window] - values[i * stride]
        typical = ranked(values, n_windows, (n_windows - 1) // 2)
        out.scales[j] = out.units[j] = scale = typical / window * (count - 1) / _SDS
        job.rooms[j] = typical / window / step
        finest = min(max(closest / run * (count - 1), 1e-8 * scale, SMALLEST), scale, LARGEST)
        out.steps[j] = step = min(step, LARGEST) if count < observed or job.is_repeated else 0.0
        out.floors[j] = max(GRID_FLOOR * step * step, _RELATIVE_FLOOR * finest * finest, 1e-289)
    job.counts[j] = count


@routine
def _count_observations(job: Measurement) -> None:
    rows, out = job.rows, job.columns
    has_distinct_rows = 0
    for j in range(job.d):
        has_distinct_rows = has_distinct_rows or job.counts[j] == rows.n
    out.repeats = 1.0
    out.is_grid = 0
    if rows.weighted or not has_distinct_rows:
        repeats = weight_of_one(rows, job.d, job.table)
        out.is_grid = fills_grid(rows, job.d, job.rooms, job.table)
        out.repeats = 1.0 if out.is_grid else repeats
    out.information = (observed_pairs(rows, job.d) if job.has_gaps else 1.0) / out.repeats
    out.heavy = 0.0 if out.is_grid else 2 * max(heaviest_fraction(rows) / out.repeats - 1, 0.0)


@Kernel
def measure(job: Measurement) -> None:
    rows, out = job.rows, job.columns
    job.has_gaps = 0
    job.is_repeated = rows.weighted and rows.weights[largest(rows.weights, rows.n)] >= 2
    for_each(job.team, job.d, 1, _measure_column, job)
    out.round_floor[0] = least_floor(out.scales, out.floors, job.d)
    _count_observations(job)
