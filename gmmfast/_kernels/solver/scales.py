"""Each column's location, scale, resolution and floor. See `_data.columns.Columns`."""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles, Record, fields
from ..compiler.routines import routine
from ..compiler.workspace import Blueprint, Place
from ..vectors import Table, clear, largest, lay_out_table, ranked, tally
from .accumulation import Rows

_WINDOW, _RUN = 4, 8  # distinct values in a typical spacing, and in the closest
# Of the square of a column's resolution. Rounding itself adds 1/12, but from 1/18 up a component
# on one value takes a visible share of the rows on the next. A row one step away costs 25 nats.
GRID_FLOOR = 1 / 50
# Of the square of a column's finest scale, for collinear columns: seven digits above rounding.
_RELATIVE_FLOOR = 1e-9
SMALLEST, LARGEST = 1e-140, 1e140  # scales whose squares, and floors, float64 holds


@fields
class Columns(Record):
    middles: Doubles
    scales: Doubles
    steps: Doubles
    floors: Doubles
    repeats: float


@fields
class Measurement(Record):
    rows: Rows
    d: int
    ordered: Doubles  # (d, pitch): each column in order, and then its NaN. It is used up
    pitch: int
    widths: Doubles  # (n,)
    table: Table  # for n keys
    out: Columns


@routine
def guessed_floor(value: float) -> float:
    """A constant column shows no resolution. It is most often a flag that has not been set yet, so
    it gets a step of one, or its own size if that is less."""
    step = min(abs(value), 1.0) if abs(value) > SMALLEST else 1.0
    return GRID_FLOOR * step * step


@routine
def _measure_column(job: Measurement, j: int, is_repeated: int) -> int:
    """Returns the number of distinct values: those that differ by more than floating-point error.

    The scale is a third of the length that the values occupy: their typical spacing, times their
    number. Outliers and the space between clusters, however wide, are a few spacings among many.
    """
    values, out, observed, count = job.ordered + j * job.pitch, job.out, job.rows.n, 1
    while observed and values[observed - 1] != values[observed - 1]:
        observed -= 1
    out.middles[j] = middle = values[observed // 2]
    before, step, closest = values[0], math.inf, math.inf
    for i in range(1, observed):
        value = values[i]
        if value - before > 8 * 2.220446049250313e-16 * max(abs(value), abs(middle)):
            step, values[count], count = min(step, value - values[count - 1]), value, count + 1
        before = value
    out.scales[j], out.steps[j], out.floors[j] = 0.0, 0.0, guessed_floor(middle)
    if count > 1:
        window, run = _WINDOW if count > 16 * _WINDOW else 1, min(_RUN, count - 1)
        for i in range(count - window):
            job.widths[i] = values[i + window] - values[i]
        typical = ranked(job.widths, count - window, (count - window - 1) // 2)
        out.scales[j] = scale = typical / window * (count - 1) / 3
        for i in range(count - run):
            closest = min(closest, values[i + run] - values[i])
        finest = min(max(closest / run * (count - 1), 1e-8 * scale, SMALLEST), scale, LARGEST)
        out.steps[j] = step = min(step, LARGEST) * (count < observed or is_repeated)
        out.floors[j] = max(GRID_FLOOR * step * step, _RELATIVE_FLOOR * finest * finest, 1e-289)
    return count


@routine_kernel
def measure(job: Measurement) -> None:
    rows, out, table, richest, most = job.rows, job.out, job.table, 0, 0
    is_repeated = rows.weighted and rows.weights[largest(rows.weights, rows.n)] >= 2
    for j in range(job.d):
        count = _measure_column(job, j, is_repeated)
        if count > most:
            richest, most = j, count
    # A column whose values fill its grid repeats them by rounding. One with room between them
    # repeats them only where whole rows were counted several times.
    out.repeats = 1.0
    if 0 < 2 * out.steps[richest] * (most - 1) < 3 * out.scales[richest]:
        clear(table)
        for i in range(rows.n):
            key = 0
            for j in range(job.d):
                value = rows.X[i * rows.row_stride + j * rows.column_stride] + 0.0
                key = (key ^ (key >> 29)) * 0x2545F4914F6CDD1D + value.reinterpret()
            tally(table, key, rows.weights[i] if rows.weighted else 1.0, 0.0)
        out.repeats = max(ranked(table.weights, table.size, (table.size - 1) * 95 // 100), 1.0)


def lay_out_columns(blueprint: Blueprint, d: int) -> Place:
    """The four arrays follow each other, as one of shape (4, d)."""
    first = blueprint.array(4 * d)
    names = "middles", "scales", "steps", "floors"
    return blueprint.record(
        Columns, **{name: Place(first + 8 * d * i) for i, name in enumerate(names)}
    )


def lay_out_measurement(blueprint: Blueprint, n: int, d: int, rows: Place, out: Place) -> Place:
    table, widths = lay_out_table(blueprint, n), blueprint.array(n)
    return blueprint.record(Measurement, rows=rows, d=d, widths=widths, table=table, out=out)
