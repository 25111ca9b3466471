"""How many independent observations the rows stand for.

Weights and repeats count in the likelihood. But a copy of a row tells nothing new about a spread,
so the regulariser, the ranking, the tolerance and the folds all count observations instead.
"""

from ..compiler import Doubles, routine
from ..compiler.simd import bits_of, wrapped
from ..passes.tiles import RowsRecord
from ..vectors import SumsByKey, clear, inner, mixed, ranked, tally

# Of the distinct rows' weights. The rest may be point masses, which must not set the unit.
_PERCENTILE = 95
# Rounding explains the repeats where the distinct rows fill this share of the cells of their grid.
_FILLED = 0.1


@routine
def key_of(values: Doubles, step: int, count: int) -> int:
    """Return a hash of values that lie `step` apart. Equal rows have the same one."""
    key = 0
    for j in range(count):
        key = wrapped(mixed(key) + bits_of(values[j * step] + 0.0))  # -0.0 is 0.0
    return key


@routine
def _tally_rows(rows: RowsRecord, first: int, stop: int, table: SumsByKey) -> None:
    """Sum the weights of the rows that are equal in this range of columns."""
    clear(table)
    for i in range(rows.n):
        row = rows.X + i * rows.row_stride + first * rows.column_stride
        key = key_of(row, rows.column_stride, stop - first)
        tally(table, key, rows.weights[i] if rows.weighted else 1.0, 0.0)


@routine
def weight_of_one(rows: RowsRecord, d: int, table: SumsByKey) -> float:
    """Return the weight of one observation, if each distinct row is one.

    Uneven weights then stand for somewhat fewer rows than Kish's effective sample size.
    """
    _tally_rows(rows, 0, d, table)
    return max(ranked(table.weights, table.size, (table.size - 1) * _PERCENTILE // 100), 1.0)


@routine
def fills_grid(rows: RowsRecord, d: int, rooms: Doubles, table: SumsByKey) -> int:
    """Return whether independent rows would often be equal, as in a histogram or a few flags.

    It follows `weight_of_one`. A column whose values have shares p has in effect 1 / sum(p^2)
    cells, times `rooms`, which is the typical spacing of its values over their least.
    """
    filled = float(table.size)
    for j in range(d):
        if filled >= _FILLED:
            _tally_rows(rows, j, j + 1, table)
            chance = inner(table.weights, table.weights, table.size) / rows.weight / rows.weight
            filled *= chance / rooms[j]
    return filled >= _FILLED


@routine
def observed_pairs(rows: RowsRecord, d: int) -> float:
    """Return the share of the pairs of values that are observed: a covariance rests on those."""
    pairs = 0.0
    for i in range(rows.n):
        share = 0.0
        for j in range(d):
            value = rows.X[i * rows.row_stride + j * rows.column_stride]
            share += (value == value) / d
        pairs += share * share * (rows.weights[i] if rows.weighted else 1.0)
    return pairs / rows.weight
