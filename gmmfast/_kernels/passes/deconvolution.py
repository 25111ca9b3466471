"""The stages for rows with known measurement errors (Bovy, Hogg and Roweis, 2011).

A row is its true value plus an error of covariance S. With T = C + S for a component's covariance
C, and u = inverse(T) (x - mean), the row has density N(x | mean, T), and its true value has mean
mean + C u and covariance C - C inverse(T) C. So a pass sums r u and r (u u' - inverse(T)), and
multiplies them by C at its end.

Vector lanes are rows, each with its own factorisation T = L D L'. A gap is a value of infinite
error: its 1 / D is zero. Where C and S are both diagonal, so is everything else. In float64.
"""

import math
from collections.abc import Iterable

from ..compiler import Kernel, micro
from ..compiler.simd import Cell, Int, Value, loop, maximum, when, where
from ..compiler.target import PACKET_REGISTERS, REGISTER_BYTES
from ..elementary import LN2, LaneArrays, Lanes, add_multiple, dot, fill, log2
from .densities import Costs, Density
from .gaps import RowWiseStages
from .moments import Moments
from .packing import row_number
from .sums import COUNT, DIAGONAL, FIRSTS, FULL, KEPT, SLAB_HEADER
from .tiles import Sweep, Tile

_WIDTH = PACKET_REGISTERS * REGISTER_BYTES // 8


def _scratch(d: Int, square: Int) -> dict[str, Int]:
    """Vectors in `Tile.lanes`."""
    sums = {"count": 1, "firsts": d, "seconds": square}
    return sums | {"lower": square, "inverse": square, "scaled": d, "u": d, "moments": 2 * d}


def _lane_size(d: int, square: int) -> int:
    return _WIDTH * sum(_scratch(d, square).values())


def _work(full: bool, d: int, size: int) -> int:
    return size * (2 * d * d * (d + 6) * full + 60 * d + 100)


class _Packet(LaneArrays):
    """Symbols for component k on the packet from row s."""

    def __init__(self, job: Sweep, tile: Tile, k: Int, s: Int, full: bool) -> None:
        self.d = job.d
        self.full = full
        self.square = self.d * self.d if full else self.d
        panel = job.panels + k * job.panel_size
        self.constant, self.mean, self.covariance = panel, panel + 1, panel + 1 + self.d
        self.x = Lanes(tile.x + s * self.d, _WIDTH)
        self.errors = Lanes(tile.errors + s * self.square, _WIDTH)
        # Each 1 / D is kept, since dividing is half the work.
        self.reciprocals = Lanes(tile.reciprocals + (k * job.pitch + s) * self.d, _WIDTH)
        self.joint = Lanes(tile.joint + k * job.pitch + s, _WIDTH)
        self.weight = Lanes(tile.weight + s, _WIDTH)
        self.lay(tile.lanes, _WIDTH, _scratch(self.d, self.square))

    def at(self, i: Int, j: Int) -> Int:
        return i * self.d + j if self.full else i

    def others(self, first: Int, stop: Int) -> Iterable[Value]:
        return loop(first, stop) if self.full else []

    def splat(self, value: Value | float) -> Cell:
        return Cell(self.mean.splat(value, _WIDTH))

    def eliminate(self, i: Int) -> tuple[Value, Value]:
        """Row i of L, and of inverse(L) (x - mean) into `u`. Returns where x is seen, and D."""
        is_seen = self.x[i].equals(self.x[i])
        y = Cell(where(is_seen, self.x[i] - self.mean[i], 0.0))
        pivot = Cell(self.errors[self.at(i, i)] + self.covariance[self.at(i, i)])
        for j in self.others(0, i):
            scaled = Cell(self.errors[self.at(i, j)] + self.covariance[self.at(i, j)])
            for p in loop(0, j):
                scaled -= self.scaled[p] * self.lower[self.at(j, p)]
            self.scaled[j] = scaled
            multiple = scaled * self.reciprocals[j]
            self.lower[self.at(i, j)] = multiple
            y -= multiple * self.u[j]
            pivot -= multiple * scaled
        self.u[i] = y
        return is_seen, pivot

    def invert(self) -> None:
        """u and inverse(T), from the last row up (Takahashi, Fagan and Chen, 1973)."""
        d = self.d
        for i in loop(0, d):
            self.eliminate(i)
        for later in loop(0, d):
            i = d - 1 - later
            u, diagonal = Cell(self.u[i] * self.reciprocals[i]), Cell(self.reciprocals[i])
            for j in self.others(i + 1, d):
                entry = self.splat(0)
                for p in loop(i + 1, d):
                    entry -= self.lower[self.at(p, i)] * self.inverse[self.at(j, p)]
                self.inverse[self.at(j, i)] = self.inverse[self.at(i, j)] = entry
                diagonal -= self.lower[self.at(j, i)] * entry
                u -= self.lower[self.at(j, i)] * self.u[j]
            self.u[i], self.inverse[self.at(i, i)] = u, diagonal


@Kernel
def _prepare(job: Sweep, k: int, worker: int) -> None:
    """A panel is log2 of the weight, the mean, and C."""
    d, panel, step = job.d, job.panels + k * job.panel_size, job.diagonal_stride
    given, covariance = job.covariances + k * job.factor_stride, panel + 1 + d
    is_full = job.panel_size > 1 + 2 * d
    panel[0] = job.log_weights[k] / LN2
    for i in range(d):
        panel[1 + i] = job.means[k * d + i] - job.origin[i]
        for j in range(d if is_full else 0):
            covariance[i * d + j] = given[i * d + j] if step > 1 else 0.0
        covariance[i * (d + 1) if is_full else i] = given[i * step]


def _pack_errors(job: Sweep, tile: Tile, full: bool) -> None:
    """The lower triangles. Those of gaps, and of rows with no weight, are zero."""
    d = job.d
    size = job.rows.error_size
    square = job.d * job.d if full else job.d
    fill(tile.errors, tile.padded * square, 0.0)
    for s in loop(0, tile.rows):
        given = job.rows.errors + row_number(job, tile, s) * size
        out = tile.errors + (s - s % _WIDTH) * square + s % _WIDTH
        with when(tile.weight[s] > 0.0):
            for i in loop(0, d):
                for j in loop(where(size > d, 0, i), i + 1):
                    value = given[where(size > d, i * d + j, i)]
                    out[(i * d + j if full else i) * _WIDTH] = where(
                        value.equals(value), value, 0.0
                    )


@micro
def _joints(job: Sweep, tile: Tile, full: bool) -> None:
    _pack_errors(job, tile, full)
    for s in loop(0, tile.padded, _WIDTH):
        for k in loop(0, where(job.team.is_stopped > 0, 0, job.n_components)):
            c = _Packet(job, tile, k, s, full)
            # The determinant is kept as a mantissa and an exponent, so one logarithm serves.
            distance = c.splat(0)
            mantissa = c.splat(1)
            bits = c.splat(0)
            for i in loop(0, c.d):
                is_seen, pivot = c.eliminate(i)
                pivot = maximum(pivot, c.covariance[c.at(i, i)] * 1e-16)
                c.reciprocals[i] = reciprocal = where(is_seen, 1.0 / pivot, 0.0)
                distance += c.u[i] * c.u[i] * reciprocal
                product = (mantissa * where(is_seen, pivot * (2 * math.pi), 1.0)).reinterpret()
                bits += ((product >> 52) | (1075 << 52)).reinterpret() - (2.0**52 + 1023)
                mantissa.set(((product & ((1 << 52) - 1)) | (1023 << 52)).reinterpret())
            constant = (c.constant[0] - (log2(mantissa) + bits) * 0.5) * job.normalised
            c.joint[0] = constant - distance * (0.5 / LN2)


@micro
def _moments(job: Sweep, tile: Tile, full: bool) -> None:
    for k in loop(tile.low, where(job.team.is_stopped > 0, 0, tile.high)):
        own, sums = _Packet(job, tile, k, 0, full), tile.sums + SLAB_HEADER + k * job.component_size
        fill(own.count.start, (1 + own.d + own.square) * _WIDTH, 0.0)
        for s in loop(0, tile.padded, _WIDTH):
            c = _Packet(job, tile, k, s, full)
            c.invert()
            r = c.joint[0] * c.weight[0]
            c.count[0] += r
            for i in loop(0, c.d):
                c.firsts[i] += r * c.u[i]
                for j in loop(0, i + 1) if full else [i]:
                    c.seconds[c.at(i, j)] += r * (c.u[i] * c.u[j] - c.inverse[c.at(i, j)])
        sums[COUNT] += own.count[0].fold()
        sums[KEPT] += tile.rows
        for i in loop(0, own.d):
            sums[FIRSTS + i] += own.firsts[i].fold()
            for j in loop(0, i + 1) if full else [i]:
                at = i * job.wide + j if full else i
                sums[FIRSTS + job.wide + at] += own.seconds[own.at(i, j)].fold()


@Kernel
def _finish(job: Sweep, k: int, worker: int) -> None:
    """Leave the true values' moments about the centre in the first slab. With g = C sum(r u), and
    s = mean - centre, they are N s + g and N (C + s s') + C sum(r (...)) C + s g' + g s'."""
    d = job.d
    wide = job.wide
    is_full = job.order == FULL
    sums, panel = job.sums + SLAB_HEADER + k * job.component_size, job.panels + k * job.panel_size
    for slab in range(1, job.slabs):
        add_multiple(sums, sums + slab * job.slab_size, 1.0, job.component_size)
        fill(sums + slab * job.slab_size, job.component_size, 0.0)
    count = sums[COUNT]
    firsts = sums + FIRSTS
    seconds = sums + FIRSTS + wide
    C = panel + 1 + d
    shift, g, product = panel + 1, job.new_means + k * d, job.scatters + k * d * d  # as scratch
    for i in range(d):
        shift[i] -= job.centres[k * wide + i]
        g[i] = dot(C + i * d, firsts, d) if is_full else C[i] * firsts[i]
        for j in range(i if is_full else 0):
            seconds[j * wide + i] = seconds[i * wide + j]
    for i in range(d if is_full else 0):
        fill(product + i * d, d, 0.0)
        for j in range(d):
            add_multiple(product + i * d, seconds + j * wide, C[i * d + j], d)
    for i in range(d):
        firsts[i] = count * shift[i] + g[i]
        for j in range(0 if is_full else i, i + 1):
            at = i * wide + j if is_full else i
            spread = dot(product + i * d, C + j * d, d) if is_full else C[i] * seconds[i] * C[i]
            moved = count * shift[i] * shift[j] + shift[i] * g[j] + g[i] * shift[j]
            seconds[at] = count * C[i * d + j if is_full else i] + spread + moved


@micro
def _impute(job: Sweep, tile: Tile, full: bool) -> None:
    """The true values' means and variances, by the law of total variance."""
    d = job.d
    for s in loop(0, tile.padded, _WIDTH):
        own = _Packet(job, tile, 0, s, full)
        fill(own.moments.start, 2 * d * _WIDTH, 0.0)
        for power in loop(0, 2):
            for k in loop(0, where(job.team.is_stopped > 0, 0, job.n_components)):
                c = _Packet(job, tile, k, s, full)
                c.invert()
                for i in loop(0, d):
                    value, variance = c.splat(c.mean[i]), c.splat(c.covariance[c.at(i, i)])
                    for j in loop(0, d) if full else [i]:
                        value += c.u[j] * c.covariance[c.at(i, j)]
                        for p in loop(0, d * power) if full else [i]:
                            variance -= (
                                c.inverse[c.at(j, p)]
                                * c.covariance[c.at(i, p)]
                                * c.covariance[c.at(i, j)]
                            )
                    gap = value - c.moments[i]
                    term = where(power > 0, maximum(variance, 0.0) + gap * gap, value)
                    c.moments[power * d + i] += c.joint[0] * c.weight[0] * term
        for row in loop(s, where(tile.rows < s + _WIDTH, tile.rows, s + _WIDTH)):
            out = job.out.imputed + (tile.first + row) * 2 * d
            for j in loop(0, d):
                out[j] = own.moments.lane(j, row - s)[0] + job.origin[j]
                out[d + j] = own.moments.lane(d + j, row - s)[0]


def _diagonal_size(d: int) -> int:
    return 1 + 2 * d


def _full_size(d: int) -> int:
    return 1 + d + d * d


def _stages(full: bool) -> RowWiseStages:
    joints, moments, impute = (Kernel(f, full=full) for f in (_joints, _moments, _impute))
    size = _full_size if full else _diagonal_size
    costs = Costs(_lane_size, _work, full, True)
    sums = Moments(moments, FULL if full else DIAGONAL, is_tiled=False, finish=_finish)
    return RowWiseStages(Density(_prepare, joints, size, full, costs=costs), sums, impute)


DIAGONAL_STAGES, FULL_STAGES = _stages(False), _stages(True)
