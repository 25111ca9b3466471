"""The entropy that merging two clusters removes from the responsibilities."""

import math

from .compiler import Doubles, Integers, Kernel, Record, micro, routine
from .compiler.simd import Cell, Int, Pointer, Value, loop, maximum, minimum

_NEGLIGIBLE = 30  # nats: a row that gives so much less than another is below rounding


class Pairs(Record):
    logs: Doubles  # (K, n): of each row's weight times its responsibility
    n: int
    first: int
    seconds: Integers
    gains: Doubles  # the logarithm, for each of `seconds`


@micro
def _largest_lesser(first: Pointer, second: Pointer, n: Int) -> Value:
    lanes = first.lanes
    whole, partial = n - n % lanes, Cell(first.splat(-math.inf, lanes))
    for i in loop(0, whole, lanes):
        partial.set(maximum(minimum(first.load(i, lanes), second.load(i, lanes)), partial))
    result = Cell(partial.fold(maximum))
    for i in loop(whole, n):
        result.set(maximum(minimum(first[i], second[i]), result))
    return result


@routine
def _log_gain(first: Doubles, second: Doubles, n: int) -> float:
    """Logarithms still rank clusters that are so far apart that it underflows.

    For responsibilities a <= b = a e^g, a row gives a (g + log(1 + e^-g) (1 + e^g)).
    """
    most = _largest_lesser(first, second, n)
    gain = 0.0
    for i in range(n):
        lesser = min(first[i], second[i])
        if lesser > most - _NEGLIGIBLE:
            gap = abs(first[i] - second[i])
            whole = 1 + math.exp(-gap) if gap < _NEGLIGIBLE else 1.0
            rest = whole * math.log(whole) / (whole - 1) if whole > 1 else 1.0
            gain += math.exp(lesser - most) * (gap + rest)
    return most + math.log(gain) if gain else most


@Kernel
def find_gain(job: Pairs, item: int) -> None:
    n = job.n
    job.gains[item] = _log_gain(job.logs + job.first * n, job.logs + job.seconds[item] * n, n)
