"""Each column's location, scale, resolution and floor. See `_data.columns.Columns`."""

import math

from ..compiler import Doubles, Integers, Kernel, Record, routine
from ..compiler.workspace import array, constant, part, parts, shared
from ..passes.tiles import RowsRecord
from ..threads.team import Team, for_each
from ..vectors import SumsByKey, first_above, largest, put, ranked, total
from .counting import fills_grid, observed_pairs, weight_of_one
from .ties import MOST_TIES, Ties, find_ties, nearest_tie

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
# up, the density at the points of a grid sums to one within 1.5%.
RESOLVED = 0.5
SMALLEST, LARGEST = 1e-140, 1e140  # scales whose squares, and floors, float64 holds


class Columns(Record):
    """What is known of the columns, and of the observations behind the rows."""

    middles: Doubles = array("d")  # an observed value near the median
    scales: Doubles = array("d")  # about one sd for a Gaussian column; zero for a constant one
    units: Doubles = array("d")  # the same to divide by, so one for a constant column
    steps: Doubles = array("d")  # the least spacing, where values repeat; otherwise zero
    floors: Doubles = array("d")  # the least variance under the automatic regulariser
    round_floor: Doubles = array(1)  # the same for a spherical model
    ties: list[Ties]  # of each column; None if no rows have been measured
    has_ties: int
    tied_share: float  # of the rows, in the column where it is largest
    is_grid: int  # rounding explains the repeated rows: see `counting`
    repeats: float = constant(1)  # the weight of one observation
    information: float = constant(1)  # the complete observations that a weight of one is worth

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
    spare: Doubles  # (d, 2, pitch): each distinct value's weight, and room for their spacings
    ties: list[Ties] = parts("d", lambda s: min(s.n, MOST_TIES))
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
def width_at(columns: Columns, j: int, mean: float, sd: float, share: float) -> float:
    """Return the width of the interval that a component's values stand for, or zero.

    The component has this mean and sd in column j, and this share of the rows. It lies on a point
    mass if that may hold most of its rows. Such a value counts as no narrower than its column.
    """
    if columns.has_ties and columns.ties[j].size:
        ties = columns.ties[j]
        at = nearest_tie(ties, mean)
        distance = 2 * abs(mean - ties.values[at])
        if distance < ties.spacings[at]:
            is_on_one_value = sd < math.sqrt(GRID_FLOOR) * ties.spacings[at]
            return ties.widths[at] if is_on_one_value else ties.spacings[at]
        if distance <= sd + _ROUNDING * abs(mean) and 2 * ties.shares[at] > share:
            return max(ties.widths[at], columns.scales[j])
    return columns.steps[j]


@routine
def least_variance_at(columns: Columns, j: int, value: float, has_noise: int) -> float:
    """Return the floor of a component there that covers several values of a grid.

    For a flag it is the usual floor, since the spacing is then the whole span. Noise would take a
    component's other rows and leave it a point mass, so that then counts as a grid of its width.
    """
    if not columns.has_ties:
        return 0.0
    ties, spacing = columns.ties[j], columns.steps[j]
    if ties.size:
        at = nearest_tie(ties, value)
        own = ties.widths[at] if has_noise and not ties.spacings[at] else ties.spacings[at]
        if 2 * abs(value - ties.values[at]) <= own:
            spacing = own
    least = min(RESOLVED * spacing, math.sqrt(GRID_FLOOR) * ties.span)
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
    copies = job.spare + 2 * j * job.pitch
    copies[0] = 1.0
    for i in range(1, observed):
        value = values[i]
        if value - before > _ROUNDING * max(abs(value), abs(middle)):
            step = min(step, value - values[count - 1])
            values[count] = value
            copies[count] = 0.0
            count = count + 1
        copies[count - 1] += 1
        before = value
    out.scales[j] = 0.0
    out.units[j] = job.rooms[j] = 1.0
    out.steps[j] = 0.0
    out.floors[j] = guessed_floor(middle)
    if count > 1:
        window = _WINDOW if count > _LEAST_WINDOWS * _WINDOW else 1
        run = min(_RUN, count - 1)
        for i in range(count - run):
            closest = min(closest, values[i + run] - values[i])
        stride = (count - window) // _MOST_WINDOWS + 1
        n_windows = (count - window + stride - 1) // stride
        spans = copies + job.pitch
        for i in range(n_windows):
            spans[i] = values[i * stride + window] - values[i * stride]
        typical = ranked(spans, n_windows, (n_windows - 1) // 2)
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


@routine
def _find_ties(job: Measurement, j: int) -> None:
    """It follows `_measure_column`, which leaves the distinct values and their numbers of rows."""
    rows, count = job.rows, job.counts[j]
    values, weights = job.ordered + j * job.pitch, job.spare + 2 * j * job.pitch
    if rows.weighted:
        put(weights, 0.0, count)
        for i in range(rows.n):
            value = rows.X[i * rows.row_stride + j * rows.column_stride]
            if value == value:
                at = first_above(values, count, value)
                weights[at - 1 if at and values[at] > value else at] += rows.weights[i]
    find_ties(job.ties[j], values, weights, count, job.columns.repeats, job.columns.scales[j])


@Kernel
def measure(job: Measurement) -> None:
    rows, out = job.rows, job.columns
    job.has_gaps = 0
    job.is_repeated = rows.weighted and rows.weights[largest(rows.weights, rows.n)] >= 2
    for_each(job.team, job.d, 1, _measure_column, job)
    out.round_floor[0] = least_floor(out.scales, out.floors, job.d)
    _count_observations(job)
    for_each(job.team, job.d, 1, _find_ties, job)
    out.ties = job.ties
    out.tied_share = 0.0
    for j in range(job.d):
        out.tied_share = max(out.tied_share, total(job.ties[j].shares, job.ties[j].size))
    out.has_ties = out.tied_share > 0
