"""Routines on vectors of doubles, and a table that sums by key."""

from .compiler import Doubles, Integers, Record, micro, routine
from .compiler.simd import Int, Pointer, in_registers, wrapped
from .compiler.workspace import array, constant
from .elementary import add_multiple, dot, fill

LONG = 1 << 14  # elements that take as long as waking the threads
SHORT = 1 << 10  # the same, of small matrices that take several sweeps, a row at a time


@micro
def _products(out: Pointer, a: Pointer, b: Pointer | float, n: Int) -> None:
    for i, lanes in in_registers(n, out.lanes):
        out.store(i, a.load(i, lanes) * (b.load(i, lanes) if isinstance(b, Pointer) else b))


@routine
def scale(out: Doubles, source: Doubles, factor: float, n: int) -> None:
    _products(out, source, factor, n)


@routine
def multiply(out: Doubles, a: Doubles, b: Doubles, n: int) -> None:
    _products(out, a, b, n)


@routine
def copy(out: Doubles, source: Doubles, n: int) -> None:
    scale(out, source, 1.0, n)


@routine
def put(out: Doubles, value: float, n: int) -> None:
    fill(out, n, value)


@routine
def add(out: Doubles, source: Doubles, factor: float, n: int) -> None:
    add_multiple(out, source, factor, n)


@routine
def inner(a: Doubles, b: Doubles, n: int) -> float:
    return dot(a, b, n)


@routine
def total(values: Doubles, n: int) -> float:
    result = 0.0
    for i in range(n):
        result += values[i]
    return result


@routine
def largest(values: Doubles, n: int) -> int:
    """The first place of the maximum."""
    best = 0
    for i in range(1, n):
        if values[i] > values[best]:
            best = i
    return best


@routine
def first_above(values: Doubles, n: int, point: float) -> int:
    """Return the place of the first rising value that passes the point, or else of the last."""
    low, high = 0, n - 1
    while low < high:
        middle = (low + high) // 2
        if values[middle] > point:
            high = middle
        else:
            low = middle + 1
    return low


@routine
def _move_below(values: Doubles, first: int, stop: int, limit: float, or_equal: int) -> int:
    """To the front, with no branch to mispredict. Returns where they end."""
    for i in range(first, stop):
        value = values[i]
        values[i], values[first] = values[first], value
        first += (value < limit) + (value == limit) * or_equal
    return first


@routine
def ranked(values: Doubles, n: int, rank: int) -> float:
    """The value with `rank` others below it, by quickselect, which leaves those before it."""
    first, stop = 0, n
    while stop - first > 1:
        pivot = values[rank]
        middle = _move_below(values, first, stop, pivot, 0)
        if rank < middle:
            stop = middle
        elif middle > first:
            first = middle
        else:  # the pivot is the least, or NaN
            first = max(_move_below(values, first, stop, pivot, 1), first + 1)
            if rank < first:
                break
    return values[rank]


class SumsByKey(Record):
    """Two sums for each key, in the order in which the keys came. It is sized by the most keys."""

    size: int
    mask: int = constant(lambda keys: (2 << keys.bit_length()) - 1)
    slots: Integers = array(lambda keys: 2 << keys.bit_length())  # one more than an entry, or zero
    keys: Integers = array(int)
    weights: Doubles = array(int)
    values: Doubles = array(int)


@routine
def clear(table: SumsByKey) -> None:
    fill(table.slots, table.mask + 1, 0)
    table.size = 0


@routine
def mixed(key: int) -> int:
    """A hash."""
    return wrapped((key ^ (key >> 29)) * 0x2545F4914F6CDD1D)


@routine
def tally(table: SumsByKey, key: int, weight: float, value: float) -> float:
    """Add to a key's sums, and return its weight so far."""
    slot = mixed(key) >> 32 & table.mask
    while table.slots[slot] and table.keys[table.slots[slot] - 1] != key:
        slot = (slot + 1) & table.mask
    if not table.slots[slot]:
        entry = table.size
        table.keys[entry], table.weights[entry], table.values[entry] = key, 0.0, 0.0
        table.slots[slot] = table.size = entry + 1
    entry = table.slots[slot] - 1
    table.weights[entry] += weight
    table.values[entry] += value
    return table.weights[entry]
