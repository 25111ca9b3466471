"""Vector exp and log, in base 2, and the small loops that every kernel shares.

Numba has no vector maths library. In base 2 the range reduction is exact and needs no multiply,
so the kernels keep log densities in bits and convert once at the end.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial

from .compiler import micro
from .compiler.simd import (
    F32,
    F64,
    Cell,
    Int,
    Pointer,
    Value,
    in_registers,
    loop,
    maximum,
    table,
    when,
)

LN2 = math.log(2)
_MANTISSA, _BIAS = {32: 23, 64: 52}, {32: 127, 64: 1023}


@cache
def _exp2_coefficients(bits: int) -> list[float]:
    """Near-minimax polynomial for 2**r on [-1/2, 1/2]: exactly 1 at 0, within 3 ulp."""
    taylor = Polynomial([LN2 ** (p + 1) / math.factorial(p + 1) for p in range(18)])
    short = taylor.convert(domain=[-0.5, 0.5], kind=Chebyshev).truncate(10 if bits == 64 else 5)
    return [1.0, *short.convert(kind=Polynomial).coef]


def _polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = x * result + coefficient
    return result


def exp2_above(floor: Value) -> Callable[[Value], Value]:
    """The function 2**x for x <= 0: zero for NaN and from the integer `floor` down.

    2**round(x) is built with an exponent field of round(x) - floor, which is zero at the floor,
    and the polynomial carries the power of two that makes up for it.
    """
    shift, bias = _MANTISSA[floor.bits], _BIAS[floor.bits]
    rounder = 1.5 * 2.0**shift - floor  # adding it leaves round(x) - floor in the low bits
    makeup = ((rounder + (2 * floor + 2 * bias)).reinterpret() << shift).reinterpret()
    falling = _exp2_coefficients(floor.bits)[::-1]
    coefficients = table([makeup * c for c in falling])

    def exp2(x: Value) -> Value:
        x = maximum(x, floor)
        rounded = x + rounder
        power = (rounded.reinterpret() << shift).reinterpret()
        fraction = x - (rounded - rounder)
        result = Cell(coefficients.splat(coefficients[0], x.kind.count))
        # A real loop keeps the registers' chains side by side. Unrolled, LLVM puts them end to end.
        for i in loop(1, len(falling)):
            result.set(fraction * result + coefficients[i])
        return result * power

    return exp2


def log2(x: Value) -> Value:
    """log2(x) for a positive, normal x = m 2**e, by the series of 2 atanh((m - 1) / (m + 1))."""
    shift, bias = _MANTISSA[x.bits], _BIAS[x.bits]
    biased = (x * math.sqrt(2)).reinterpret() >> shift  # puts m in [sqrt(1/2), sqrt(2))
    m = (x.reinterpret() - ((biased - bias) << shift)).reinterpret()
    exponent = (biased | ((bias + shift) << shift)).reinterpret() - (2.0**shift + bias)
    s = (m - 1.0) / (m + 1.0)
    series = [2 / LN2 / (2 * p + 1) for p in range(10 if x.bits == 64 else 5)]
    return s * _polynomial(s * s, series) + exponent


def _swapped(a: Value, b: Value, step: int) -> tuple[Value, Value]:
    """Exchange the lanes of `a` whose number has this bit with the lanes of `b` that lack it."""
    count = a.kind.count
    low = [i + (count - step if i & step else 0) for i in range(count)]
    first, second = (a.shuffled(b, [i + shift for i in low]) for shift in (0, step))
    return first, second


def transposed(vectors: list[Value]) -> list[Value]:
    """Of as many vectors as each has lanes."""
    vectors, count = list(vectors), len(vectors)
    for step in (1 << bit for bit in range(count.bit_length() - 1)):
        for i in (i for i in range(count) if not i & step):
            vectors[i], vectors[i + step] = _swapped(vectors[i], vectors[i + step], step)
    return vectors


def folded(vectors: Sequence[Value], lanes: int) -> list[Value]:
    """Each vector's sum. Folding them together, a register each, takes a third of the shuffles."""
    count, level = len(vectors), [vector.halved(operator.add, lanes) for vector in vectors]
    for step in (1 << bit for bit in range(lanes.bit_length() - 1)):
        pairs = zip(level[::2], [*level[1::2], level[-1]], strict=False)
        level = [operator.add(*_swapped(a, b, step)) for a, b in pairs]
    sums = table(level).cast(level[0].kind.element)
    return [sums[i] for i in range(count)]


class Lanes:
    """An array whose elements are vectors."""

    def __init__(self, start: Pointer, width: int) -> None:
        self.start, self.width = start, width

    def __getitem__(self, index: Int) -> Value:
        return self.start.load(index * self.width, self.width)

    def __setitem__(self, index: Int, value: Value | float) -> None:
        self.start.store(index * self.width, self.start.splat(value, self.width))

    def lane(self, index: Int, lane: Int) -> Pointer:
        return self.start + index * self.width + lane


class LaneArrays:
    """`Lanes` by name, as attributes."""

    def lay(self, start: Pointer, width: int, sizes: dict[str, Int]) -> None:
        """End to end."""
        for name, size in sizes.items():
            vars(self)[name] = Lanes(start, width)
            start += size * width

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


@micro
def fill(out: Pointer, count: Int, value: Value) -> None:
    """out[:count] = value."""
    for i, lanes in in_registers(count, out.lanes):
        out.store(i, out.splat(value, lanes))


@micro
def add_multiple(out: Pointer, source: Pointer, multiple: Value, count: Int) -> None:
    """out[:count] += source[:count] * multiple."""
    for i, lanes in in_registers(count, out.lanes):
        out.increase(i, source.load(i, lanes) * multiple)


@micro
def dot(a: Pointer, b: Pointer, count: Int) -> Value:
    """sum(a[:count] * b[:count])."""
    width = 2 * a.lanes
    whole, total = count - count % width, Cell(a.scalar(0))
    with when(whole > 0):
        partial = Cell(a.splat(0, width))
        for i in loop(0, whole, width):
            partial += a.load(i, width) * b.load(i, width)
        total.set(partial.fold())
    for i in loop(whole, count):
        total += a[i] * b[i]
    return total


@micro
def epsilon(like: Pointer) -> Value:
    """Machine epsilon of the pointer's element type."""
    return like.scalar({F32: 2.0**-23, F64: 2.0**-52}[like.element])
