"""The entropy that merging two clusters removes from the responsibilities."""

import math

from .compiler import Doubles, Integers, Kernel, Record, micro
from .compiler.simd import Cell, Int, Pointer, Value, loop, maximum, minimum, where
from .elementary import LN2, exp2_above, log2

ROWS_AT_ONCE = 32  # the widest packet
_NEGLIGIBLE = 44  # bits: a row that gives so much less than another is below rounding


class Pairs(Record):
    logs: Doubles  # (K, n): log2 of each row's weight times its responsibility
    n: int  # a multiple of `ROWS_AT_ONCE`
    first: int
    seconds: Integers
    gains: Doubles  # log2, for each of `seconds`


@micro
def _log_gain(first: Pointer, second: Pointer, n: Int) -> Value:
    """Logarithms still rank clusters that are so far apart that it underflows.

    For responsibilities a <= b = a e^g, a row gives a (g + log(1 + e^-g) (1 + e^g)).
    """
    lanes, exp2 = first.packet, exp2_above(first.scalar(-2 * _NEGLIGIBLE))
    largest, gain = Cell(first.splat(-math.inf, lanes)), Cell(first.splat(0, lanes))
    for i in loop(0, n, lanes):
        largest.set(maximum(minimum(first.load(i, lanes), second.load(i, lanes)), largest))
    most = largest.fold(maximum)
    for i in loop(0, n, lanes):
        a, b = first.load(i, lanes), second.load(i, lanes)
        lesser = minimum(a, b) - most
        gap = (a - b).apply("fabs")
        whole = exp2(0.0 - minimum(gap, _NEGLIGIBLE)) + 1.0
        bits = gap + whole * log2(whole) / (whole - 1.0)
        gain += where(lesser > -_NEGLIGIBLE, exp2(lesser) * bits, 0.0)
    return most + maximum(gain.fold(), 1.0).apply("log") / LN2


@Kernel
def find_gain(job: Pairs, item: int) -> None:
    n = job.n
    job.gains[item] = _log_gain(job.logs + job.first * n, job.logs + job.seconds[item] * n, n)
