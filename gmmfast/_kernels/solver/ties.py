"""Tied values: the interval that each stands for, and rows in which they are spread over it.

A Gaussian gains without bound by narrowing onto a repeated value. Spread evenly over an interval
in which it is no denser than its neighbours, such a value earns nothing for being repeated.
"""

import math

from ..compiler import Doubles, Integers, Record, routine
from ..compiler.simd import wrapped
from ..compiler.workspace import array, constant, part
from ..passes.tiles import RowsRecord
from ..vectors import SumsByKey, clear, first_above, mixed, tally, total
from .counting import key_of

MOST_TIES = 160  # that are listed for a column
_FINEST = 1 / 50  # of a column's scale. A narrower interval hides no cluster, and is not listed
_NEIGHBOURS = 8  # observations on each side, which give the density beside a value
_WIDEST = 2  # sd of a column's distinct values, so that a flag is spread over exactly one step
_ISOLATED = 1 / 2  # of its scale. A value this far from the rest is a cluster, and stays apart
_MOST_LOPSIDED = 1.5  # times the nearer neighbour's distance. Beyond that, a gap is no spacing
# Of its width, over which an interval's edges are blurred. Sharp edges would pay for a split.
_BLUR = 1 / 2
# A heavy row is spread as several copies. There are at most this many more rows than before.
MOST_COPIES = 1024


class Ties(Record):
    """One column's tied values, in order. It is sized by the most of them."""

    size: int
    values: Doubles = array(int, is_zeroed=False)
    widths: Doubles = array(int, is_zeroed=False)  # of the intervals that they stand for
    # Of the grid there, if the nearest other value is tied too. For a point mass it is zero.
    spacings: Doubles = array(int, is_zeroed=False)
    shares: Doubles = array(int, is_zeroed=False)  # of the rows
    span: float  # from the column's least value to its greatest


@routine
def _density_beside(
    values: Doubles, weights: Doubles, count: int, i: int, way: int, unit: float
) -> float:
    """Return the weight for each unit of length, among the next values in one direction."""
    weight, at = 0.0, i
    while 0 <= at + way < count and weight < _NEIGHBOURS * unit:
        at += way
        weight += weights[at]
    return weight / abs(values[at] - values[i]) if weight else 0.0


@routine
def _spread_of(values: Doubles, count: int) -> float:
    mean = squares = 0.0
    for i in range(count):
        mean += (values[i] - values[0]) / count
    for i in range(count):
        squares += (values[i] - values[0] - mean) * (values[i] - values[0] - mean)
    return math.sqrt(squares / count)


@routine
def find_ties(
    out: Ties, values: Doubles, weights: Doubles, count: int, unit: float, scale: float
) -> None:
    """List the ties among a column's distinct values, where one observation weighs `unit`."""
    widest = _WIDEST * _spread_of(values, count)
    weight = total(weights, count)
    out.size = 0
    out.span = values[count - 1] - values[0]
    for i in range(count if count > 1 else 0):
        if weights[i] < 2 * unit or out.size == MOST_TIES:
            continue
        nearest = i - 1
        if not i or (i + 1 < count and values[i + 1] - values[i] < values[i] - values[i - 1]):
            nearest = i + 1
        spacing = abs(values[nearest] - values[i])
        if 0 < i < count - 1:  # on an uneven grid, such as that of log counts
            spacing = min((values[i + 1] - values[i - 1]) / 2, _MOST_LOPSIDED * spacing)
        below = _density_beside(values, weights, count, i, -1, unit)
        above = _density_beside(values, weights, count, i, 1, unit)
        width = min(max(weights[i] / max(below, above), spacing), widest)
        if spacing > _ISOLATED * scale:
            width = min(width, spacing)
        if width > _FINEST * scale:
            out.values[out.size] = values[i]
            out.widths[out.size] = width
            out.spacings[out.size] = spacing if weights[nearest] >= 2 * unit else 0.0
            out.shares[out.size] = weights[i] / weight
            out.size += 1


@routine
def nearest_tie(ties: Ties, value: float) -> int:
    """Return the place of the tied value that is nearest. There must be one."""
    at = first_above(ties.values, ties.size, value)
    return at - 1 if at and value - ties.values[at - 1] < ties.values[at] - value else at


@routine
def widest_near(ties: Ties, value: float, reach: float) -> float:
    """Return the greatest width of any tied value within reach of this one, or zero."""
    widest = 0.0
    for at in range(first_above(ties.values, ties.size, value - reach), ties.size):
        if abs(ties.values[at] - value) > reach:
            break
        widest = max(widest, ties.widths[at])
    return widest


class Spreader(Record):
    d: int = constant()
    X: Doubles = array("n", "d", is_zeroed=False)
    weights: Doubles = array("n", is_zeroed=False)
    draws: Doubles = array("n", is_zeroed=False)
    sources: Integers = array("n", is_zeroed=False)  # the recorded row behind each
    seen: SumsByKey = part("n")  # how many copies of each distinct row have been spread


@routine
def _spread_row(job: Spreader, ties: list[Ties], row: Doubles, step: int, out: Doubles) -> None:
    """The noise follows from the row's values and its copies so far, and not from its place."""
    key = key_of(row, step, job.d)
    state = wrapped(key + int(tally(job.seen, key, 1.0, 0.0)))
    for j in range(job.d):
        value = out[j] = row[j * step]
        if ties[j].size:
            at = nearest_tie(ties[j], value)
            state = mixed(wrapped(mixed(state) + j))
            if abs(value - ties[j].values[at]) < 1e-9 * ties[j].widths[at]:
                even = (state >> 40 & 0xFFFFFF) / 0xFFFFFF - 0.5
                blur = (state >> 16 & 0xFFFFFF) / 0xFFFFFF - 0.5
                out[j] += ties[j].widths[at] * (even + _BLUR * blur)


@routine
def spread(job: Spreader, ties: list[Ties], rows: RowsRecord, unit: float, out: RowsRecord) -> None:
    """Point `out` at the rows with their ties spread. One observation weighs `unit`."""
    least = max(unit, rows.weight / MOST_COPIES)
    n = 0
    clear(job.seen)
    for i in range(rows.n):
        weight = rows.weights[i] if rows.weighted else 1.0
        copies = max(int(weight / least), 1)
        for _ in range(copies):
            row = rows.X + i * rows.row_stride
            _spread_row(job, ties, row, rows.column_stride, job.X + n * job.d)
            job.weights[n] = weight / copies
            job.draws[n] = rows.draws[i] / copies if rows.draws else 1.0
            job.sources[n] = i
            n += 1
    out.X = job.X
    out.n = n
    out.row_stride = job.d
    out.column_stride = 1
    out.weights = job.weights
    out.draws = job.draws
