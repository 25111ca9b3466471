"""The row-wise stages, for rows with missing values: joints, moments and conditional means.

Vector lanes are components here, not rows, so a row's pattern of gaps is ordinary control flow:
nothing is sorted or stored by pattern. With precision P, missing set M and delta = x - mean:

    C = inverse(P[M, M])                      the conditional covariance
    delta[M] = -C P[M, observed] delta[observed]
    log N(x observed) = log N(x completed) + log det(2 pi C) / 2

They run in float64, between the same `pack`, `normalise` and `merge` as the tiled stages.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..compiler import Kernel, micro
from ..compiler.simd import Cell, Int, Value, loop, minimum, when, where
from ..compiler.target import REGISTER_BYTES
from ..elementary import LN2, LaneArrays, Lanes, fill, log2
from .densities import Costs, Density
from .moments import Moments
from .sums import COUNT, DIAGONAL, FIRSTS, FULL, SLAB_HEADER
from .tiles import Sweep, Tile

# Components in a group: two registers of float64, but one of AVX-512. With two of those, 20 columns
# overflow the first-level cache, and most lanes idle.
WIDTH = min(2 * REGISTER_BYTES // 8, 8)
_LOG2_2PI = math.log2(2 * math.pi)


class RowWiseStages(NamedTuple):
    density: Density
    moments: Moments
    impute: Kernel


def _panel(d: Int, square: Int) -> dict[str, Int]:
    """Vectors in a group's panel. `factor` is U', or U's diagonal; `shift` is mean - centre."""
    return {"constant": 1, "mean": d, "shift": d, "factor": square, "precision": square}


def _scratch(d: Int, square: Int) -> dict[str, Int]:
    sums = {"count": 1, "firsts": d, "seconds": square}
    return sums | {"r": 1, "delta": d, "pull": d, "conditional": square}


def _diagonal_size(d: int) -> int:
    return sum(_panel(d, d).values())


def _full_size(d: int) -> int:
    return sum(_panel(d, d * d).values())


def _lane_size(d: int, square: int) -> int:
    return WIDTH * sum(_scratch(d, square).values())


def _work(full: bool, d: int, size: int) -> int:
    """An upper estimate, since gaps cost their number cubed."""
    return 4 * (size + WIDTH) * (d * d * (2 + d // 8) if full else 8 * d + 32)


class _Group(LaneArrays):
    """Symbols for the group of components from `first`: its panel, and a tile's scratch."""

    def __init__(self, job: Sweep, tile: Tile | None, first: Int, full: bool) -> None:
        self.job, self.tile, self.first, self.full, self.d = job, tile, first, full, job.d
        self.size = minimum(job.n_components - first, WIDTH)
        self.square = job.d * job.d if full else job.d
        self.lay(job.panels + first * job.panel_size, WIDTH, _panel(self.d, self.square))
        if tile is not None:
            self.lay(tile.lanes, WIDTH, _scratch(self.d, self.square))
            self.missing = tile.missing

    def zero(self) -> Cell:
        return Cell(self.mean.start.splat(0, WIDTH))

    def dot(self, matrix: Lanes, at: Int, vector: Lanes, count: Int) -> Value:
        total = self.zero()
        for j in loop(0, count):
            total += matrix[at + j] * vector[j]
        return total


@micro
def _prepare(job: Sweep, k: Int, full: bool) -> None:
    """Fill component k's lane. Lanes past the last component are computed on, and never read."""
    c = _Group(job, None, k - k % WIDTH, full)
    lane = k % WIDTH
    d = job.d
    given, step = job.factors + k * job.factor_stride, job.diagonal_stride
    constant = Cell(job.log_weights[k] / LN2 - given.scalar(d) * (_LOG2_2PI / 2))
    for i in loop(0, d):
        constant += given[i * step].apply("log") / LN2
        c.mean.lane(i, lane)[0] = mean = job.means[k * d + i] - job.origin[i]
        c.shift.lane(i, lane)[0] = mean - job.centres[k * job.wide + i]
        at = i * (d + 1) if full else i
        c.factor.lane(at, lane)[0] = given[i * step]
        c.precision.lane(at, lane)[0] = given[i * step] * given[i * step]
        with when(step > 1) if full else when(False):  # U is a matrix
            for j in loop(0, i + 1):
                c.factor.lane(i * d + j, lane)[0] = given[j * d + i]
                product = Cell(given.scalar(0))
                for p in loop(i, d):
                    product += given[i * d + p] * given[j * d + p]
                c.precision.lane(i * d + j, lane)[0] = c.precision.lane(j * d + i, lane)[0] = (
                    product
                )
    c.constant.lane(0, lane)[0] = constant


def _invert(matrix: Lanes, m: Int, log_det: Cell) -> None:
    """Gauss-Jordan in place on a positive definite m x m matrix; adds log2 of its determinant."""
    for p in loop(0, m):
        pivot = matrix[p * m + p]
        log_det += log2(pivot)
        matrix[p * m + p] = 1.0
        reciprocal = 1.0 / pivot
        for b in loop(0, m):
            matrix[p * m + b] *= reciprocal
        for a in loop(0, m):
            with when((a < p) | (a > p)):
                multiple = matrix[a * m + p]
                matrix[a * m + p] = 0.0
                for b in loop(0, m):
                    matrix[a * m + b] -= multiple * matrix[p * m + b]


def _rows_in_pairs(d: Int) -> Iterator[list[Int]]:
    """The rows of a triangle, two to a loop; they reach one entry past the first's diagonal."""
    with when(d % 2 > 0):
        yield [0]
    for i in loop(d % 2, d, 2):
        yield [i, i + 1]


def _complete(c: _Group, tile: Tile, s: Int) -> tuple[Int, Value]:
    """Fill in delta and C for row s. Returns the number of gaps, and log2 det P[M, M]."""
    d = c.d
    missing = c.missing
    log_det = c.zero()
    m = Cell(0)
    packet = tile.x.packet
    row = tile.x + (s - s % packet) * d + s % packet
    for j in loop(0, d):
        missing[m] = j
        value = row[j * packet]
        m += 1 - value.equals(value).to(m.kind, signed=False)
        c.delta[j] = value - c.mean[j]
    m.set(where(c.job.team.is_stopped > 0, 0, m))  # a tile can take seconds, at m^3 a row
    for a in loop(0, m):
        c.delta[missing[a]] = 0.0
    if c.full:
        for a in loop(0, m):
            c.pull[a] = c.dot(c.precision, missing[a] * d, c.delta, d)
            for b in loop(0, m):
                c.conditional[a * m + b] = c.precision[missing[a] * d + missing[b]]
        _invert(c.conditional, m, log_det)
        for a in loop(0, m):
            c.delta[missing[a]] = 0.0 - c.dot(c.conditional, a * m, c.pull, m)
    else:
        for a in loop(0, m):
            log_det += log2(c.precision[missing[a]])
            c.conditional[a] = 1.0 / c.precision[missing[a]]
    return m, log_det


@micro
def _joints(job: Sweep, tile: Tile, full: bool) -> None:
    d = job.d
    for first in loop(0, job.n_components, WIDTH):
        c = _Group(job, tile, first, full)
        for s in loop(0, tile.padded):
            with when(s < tile.rows):  # the padding repeats the last row
                (m, log_det) = _complete(c, tile, s)
                distance = c.zero()
                for rows in _rows_in_pairs(d):
                    ys = [c.zero() for _ in rows]
                    for j in loop(0, rows[-1] + 1) if full else [None]:
                        for i, y in zip(rows, ys, strict=True):
                            y += (
                                c.factor[i * d + j] * c.delta[j]
                                if full
                                else c.factor[i] * c.delta[i]
                            )
                    for y in ys:
                        distance += y * y
                constant = c.constant[0] + tile.x.scalar(m) * (0.5 * _LOG2_2PI)
                c.r[0] = constant - log_det * 0.5 - distance * (0.5 / LN2)
            for lane in loop(0, c.size):
                tile.joint[(first + lane) * job.pitch + s] = c.r.lane(0, lane)[0]


@micro
def _moments(job: Sweep, tile: Tile, full: bool) -> None:
    """Expected moments about the centres, given the observed values."""
    d = job.d
    for first in loop(tile.low, tile.high, WIDTH):
        c = _Group(job, tile, first, full)
        fill(c.count.start, (1 + d + c.square) * WIDTH, 0.0)
        for s in loop(0, tile.rows):
            m, joint = _complete(c, tile, s)[0], tile.joint + first * job.pitch + s
            r = (
                joint.gather([minimum(c.size - 1, i) * job.pitch for i in range(WIDTH)])
                * tile.weight[s]
            )
            c.count[0] += r
            for j in loop(0, d):
                c.delta[j] += c.shift[j]
            for rows in _rows_in_pairs(d):
                weighted = [r * c.delta[i] for i in rows]
                for i, term in zip(rows, weighted, strict=True):
                    c.firsts[i] += term
                    if not full:
                        c.seconds[i] += term * c.delta[i]
                for j in loop(0, rows[-1] + 1) if full else []:
                    delta = c.delta[j]
                    for i, term in zip(rows, weighted, strict=True):
                        c.seconds[i * d + j] += term * delta
            for a in loop(0, m):
                for b in loop(0, a + 1) if full else [a]:
                    at = c.missing[a] * d + c.missing[b] if full else c.missing[a]
                    c.seconds[at] += r * c.conditional[a * m + b if full else a]
        for lane in loop(0, c.size):
            sums = tile.sums + SLAB_HEADER + (first + lane) * job.component_size
            sums[COUNT] += c.count.lane(0, lane)[0]
            for i in loop(0, d):
                sums[FIRSTS + i] += c.firsts.lane(i, lane)[0]
                for j in loop(0, i + 1) if full else [i]:
                    at, source = (i * job.wide + j, i * d + j) if full else (i, i)
                    sums[FIRSTS + job.wide + at] += c.seconds.lane(source, lane)[0]


@micro
def _impute(job: Sweep, tile: Tile, full: bool) -> None:
    """Add to `imputed` the mean, less the origin, and then the variance of each gap, by the
    laws of total expectation and total variance."""
    d = job.d
    for power in loop(0, 2):
        for first in loop(0, job.n_components, WIDTH):
            c = _Group(job, tile, first, full)
            for s in loop(0, tile.rows):
                m, out = _complete(c, tile, s)[0], job.out.imputed + (tile.first + s) * 2 * d
                for a in loop(0, m):
                    j = c.missing[a]
                    c.r[0] = value = c.mean[j] + c.delta[j]
                    with when(power > 0):
                        c.r[0] = c.conditional[a * m + a if full else a] + (value - out[j]) * (
                            value - out[j]
                        )
                    for lane in loop(0, c.size):
                        r = tile.joint[(first + lane) * job.pitch + s] * tile.weight[s]
                        out[power * d + j] += r * c.r.lane(0, lane)[0]
    for s in loop(tile.first, tile.first + tile.rows):
        for j in loop(0, d):
            job.out.imputed[s * 2 * d + j] += job.origin[j]


def _stages(full: bool) -> RowWiseStages:
    prepare, joints, moments, impute = (
        Kernel(f, full=full) for f in (_prepare, _joints, _moments, _impute)
    )
    size = _full_size if full else _diagonal_size
    costs = Costs(_lane_size, _work, full)
    density = Density(prepare, joints, size, full, group=WIDTH, costs=costs)
    return RowWiseStages(density, Moments(moments, FULL if full else DIAGONAL, False), impute)


DIAGONAL_STAGES, FULL_STAGES = _stages(False), _stages(True)
