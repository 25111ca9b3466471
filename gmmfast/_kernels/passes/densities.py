"""First half of the E step: log2 of w_k N(x | k) for a tile, in each covariance layout.

Each layout has a `prepare` kernel, which writes component k's panel, and a stage, which reads it.
A panel starts with the constant c_k, and the stage computes c_k - |y|^2 for the whitened row
y = sqrt(log2(e) / 2) U'(x - mean).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..compiler import Kernel, micro
from ..compiler.simd import F64, Cell, Int, Pointer, Value, cases, equal, loop, maximum, when
from ..compiler.target import PACKET_REGISTERS, REGISTER_BYTES, REGISTERS
from ..elementary import LN2, add_multiple, dot, fill
from .sums import SPHERICAL
from .tiles import Sweep, Tile

BLOCK = 3 * REGISTERS // 16  # outputs at a time, by 4 registers of rows: 3/4 of the registers
TO_BITS = math.sqrt(0.5 / LN2)
# Whitening before the mean is subtracted saves work, and loses digits in proportion to the mean's
# distance from the origin. Beyond this many sd, which lose four, it is subtracted first.
_FAR = 1e4
_STRIP_PACKETS = (20 << 10) // (PACKET_REGISTERS * REGISTER_BYTES)  # of one feature, in 20 KiB
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def triangle_size(d: int) -> int:
    """Room for `_pack_triangle`."""
    return d * (d + BLOCK + 2) // 2 + BLOCK


@micro
def head_width(d: Int) -> Int:
    """The first block takes the remainder, so that nothing is padded."""
    return (d - 1) % BLOCK + 1


@micro
def _pack_triangle(factor: Pointer, mean: Pointer, d: Int, out: Pointer) -> None:
    """For each block of outputs: their shifts -U' mean, then their weights by input."""
    at = Cell(0)

    def block(j: Int, width: int) -> None:
        shifts = [Cell(factor.scalar(0)) for _ in range(width)]
        for i in loop(0, j + width):
            for a in range(width):
                slot = at + (i + 1) * width + a
                out[slot] = factor[i * d + j + a] * TO_BITS
                shifts[a] -= out[slot].to(F64) * mean[i]
        for a in range(width):
            out[at + a] = shifts[a]
        at.set(at + (j + width + 1) * width)

    for head in cases(head_width(d), range(1, BLOCK + 1)):
        block(0, head)
    for j in loop(head_width(d), d, BLOCK):
        block(j, BLOCK)


def _whiten(x: Pointer, d: Int, panel: Pointer, use: Callable[..., None]) -> None:
    """Whiten one packet, a block at a time. ``use(j, part, outputs)`` gets a register of rows."""
    packet, lanes = x.packet, x.lanes
    parts = range(0, packet, lanes)

    def block(j: Int, width: int, at: Pointer) -> None:
        y = [[Cell(x.splat(at[a], lanes)) for a in range(width)] for _ in parts]

        def add_input(i: Int, outputs: range) -> None:
            # The weights first, then one register of rows at a time: that needs fewest.
            weights = {a: x.splat(at[(i + 1) * width + a], lanes) for a in outputs}
            for part, sums in zip(parts, y, strict=True):
                xi = x.load(i * packet + part, lanes)
                for a in outputs:
                    sums[a] += xi * weights[a]

        for i in loop(0, j) if isinstance(j, Value) else []:
            add_input(i, range(width))
        for a in range(width):  # the block's own triangle
            add_input(j + a, range(a, width))
        for part, sums in zip(parts, y, strict=True):
            use(j, part, sums)

    head = head_width(d)
    for width in cases(head, range(1, BLOCK + 1)):
        block(0, width, panel)
    at = Cell((head + 1) * head)
    for j in loop(head, d, BLOCK):
        block(j, BLOCK, panel + at)
        at += (j + BLOCK + 1) * BLOCK


@micro
def _full_joint(
    x: Pointer, padded: Int, d: Int, constant: Value, triangle: Pointer, out: Pointer
) -> None:
    """out[s] = constant - |whitened row s|^2."""
    for s in loop(0, padded, x.packet):

        def subtract_squares(j: Int, part: int, outputs: list[Value], s: Int = s) -> None:
            joint = out.load(s + part, x.lanes) if isinstance(j, Value) else constant
            for y in outputs:
                joint = joint - y * y
            out.store(s + part, joint)

        _whiten(x + s * d, d, triangle, subtract_squares)


@micro
def _whiten_tile(x: Pointer, padded: Int, d: Int, panel: Pointer, out: Pointer) -> None:
    """out = the whitened rows, laid out as x is."""
    for s in loop(0, padded, x.packet):

        def keep(j: Int, part: int, outputs: list[Value], s: Int = s) -> None:
            for a, y in enumerate(outputs):
                out.store(s * d + (j + a) * x.packet + part, y)

        _whiten(x + s * d, d, panel, keep)


@micro
def _diagonal_joints(job: Sweep, x: Pointer, rows: Int, out: Pointer, a: Int, b: Int) -> None:
    """Of two components, which may be one. A panel is c_k, then (scale, shift) for each feature."""
    d = job.d
    packet = x.packet
    panels = [job.panels + k * job.panel_size for k in (a, b)]
    parts = range(0, packet, x.lanes)  # whole packets spill with 16 registers, at half the speed
    for s in loop(0, rows, packet):
        joints = [[Cell(x.splat(panel[0], x.lanes)) for _ in parts] for panel in panels]
        for j in loop(0, d):
            for panel, sums in zip(panels, joints, strict=True):
                scale, shift = (x.splat(panel[2 * j + i], x.lanes) for i in (1, 2))
                for part, joint in zip(parts, sums, strict=True):
                    y = x.load(s * d + j * packet + part, x.lanes) * scale + shift
                    joint -= y * y
        for k, sums in zip((a, b), joints, strict=True):
            for part, joint in zip(parts, sums, strict=True):
                out.store(k * job.pitch + s + part, joint)


@micro
def _round_joint(job: Sweep, tile: Tile, x: Pointer) -> None:
    """A panel is c_k, the scale of the squared distance, the mean, and its squared length.

    For means near the origin the distance is |x|^2 - 2 x.mean + |mean|^2, at half the work.
    """
    d = job.d
    pitch = job.pitch
    packet = x.packet
    lanes = x.lanes
    active, count = tile.active, tile.n_active
    joint = tile.joint
    spare = tile.distances
    norms = tile.mass
    padded = tile.padded
    panels = job.panels
    size = job.panel_size
    keeps_distances = equal(job.order, SPHERICAL)

    def finish(k: Int, s: Int, distance: Value) -> None:
        with when(keeps_distances):
            spare.store(k * pitch + s, distance)
        joint.store(k * pitch + s, panels[k * size] - distance * panels[k * size + 1])

    def by_differences(ks: list[Int]) -> None:
        for s in loop(0, padded, packet):
            squares = [Cell(x.splat(0, packet)) for _ in ks]
            for j in loop(0, d):
                xj = x.load(s * d + j * packet, packet)
                for k, square in zip(ks, squares, strict=True):
                    delta = panels[k * size + j + 2] - xj
                    square += delta * delta
            for k, square in zip(ks, squares, strict=True):
                finish(k, s, square)

    def by_products(ks: list[Int]) -> None:
        for s in loop(0, padded, packet):
            dots = {part: [Cell(x.splat(0, lanes)) for _ in ks] for part in range(0, packet, lanes)}
            for j in loop(0, d):
                means = [x.splat(panels[k * size + j + 2], lanes) for k in ks]
                for part, sums in dots.items():
                    xj = x.load(s * d + j * packet + part, lanes)
                    for mean, total in zip(means, sums, strict=True):
                        total += xj * mean
            for part, sums in dots.items():
                for k, total in zip(ks, sums, strict=True):
                    length = panels[k * size + d + 2]
                    finish(k, s + part, norms.load(s + part, lanes) + length - total * 2.0)

    done = Cell(0)
    with when((d > 3) & (job.near > 0)):
        for s in loop(0, padded, packet):
            norm = Cell(x.splat(0, packet))
            for j in loop(0, d):
                norm += x.load(s * d + j * packet, packet) * x.load(s * d + j * packet, packet)
            norms.store(s, norm)
        for width in dict.fromkeys([BLOCK, 3]):
            for first in loop(done, count - width + 1, width):
                ks = [active[first + a] for a in range(width)]
                reach = sum(panels[k * size + 1] * panels[k * size + d + 2] for k in ks)
                with when(done.equals(first) & (reach < job.near * job.near * 8 * width / 3)):
                    by_products(ks)
                    done += width
    for first in loop(done, count - 1, 2):
        by_differences([active[first], active[first + 1]])
    with when((count - done) % 2 > 0):
        by_differences([active[count - 1]])


@micro
def _set_constant(job: Sweep, k: Int, diagonal: Pointer, step: Int) -> None:
    """From U's diagonal: c_k = log2(w_k det(U) / (2 pi)^(d/2)), and how near the mean is."""
    offset, distance = job.offsets + k * job.d, Cell(diagonal.scalar(0))
    constant, reach = Cell(job.log_weights[k]), Cell(diagonal.scalar(0))
    centre, product = job.centres + k * job.wide, Cell(diagonal.scalar(1))
    for j in loop(0, job.d):
        product.set(product * diagonal[j * step])
        with when((product < 1e-100) | (product > 1e100)):  # one logarithm serves many factors
            constant += product.apply("log")
            product.set(1)
        reach.set(maximum((centre[j] * diagonal[j * step]).apply("fabs"), reach))
        offset[j] = job.means[k * job.d + j] - job.origin[j]
        distance.set(maximum((offset[j] * diagonal[j * step]).apply("fabs"), distance))
    job.is_far[k] = job.is_near[k] = 0.0
    with when(distance > _FAR):
        job.is_far[k] = 1.0
        fill(offset, job.d, 0.0)
    constant += product.apply("log") - diagonal.scalar(job.d) * _HALF_LOG_2PI
    job.panels[k * job.panel_size] = constant * (1 / LN2) * job.normalised
    with when(reach < job.near):
        job.is_near[k] = 1.0
        fill(centre, job.d, 0.0)


@micro
def _from_mean(job: Sweep, x: Pointer, rows: Int, k: Int, out: Pointer) -> None:
    """Packed rows, less a far component's mean."""
    d, packet = job.d, x.packet
    for j in loop(0, d):
        offset = job.means[k * d + j] - job.origin[j]
        for at in loop(j * packet, rows * d, d * packet):
            out.store(at, x.load(at, packet) - offset)


@Kernel
def prepare_full(job: Sweep, k: int, worker: int) -> None:
    d = job.d
    factor = job.factors + k * job.factor_stride
    _set_constant(job, k, factor, d + 1)
    _pack_triangle(factor, job.offsets + k * d, d, job.panels + k * job.panel_size + 1)


@Kernel
def full(job: Sweep, tile: Tile) -> None:
    for at in range(tile.n_active):
        k = tile.active[at]
        panel = job.panels + k * job.panel_size
        x = tile.x
        if job.is_far[k]:
            _from_mean(job, tile.x, tile.padded, k, tile.work)
            x = tile.work
        _full_joint(x, tile.padded, job.d, panel[0], panel + 1, tile.joint + k * job.pitch)


@Kernel
def full_by_row(job: Sweep, tile: Tile) -> None:
    """In float64, with lanes along the features: for far fewer rows than a packet."""
    d, y, packet = job.d, tile.work, job.packet
    for k in range(job.n_components):
        factor, joint = job.factors + k * job.factor_stride, tile.joint + k * job.pitch
        for s in range(tile.rows):
            fill(y, d, 0.0)
            for i in range(d):
                delta = tile.x[i * packet + s] - (job.means[k * d + i] - job.origin[i])
                first = i - i % 8  # U is zero below its diagonal, and whole vectors are faster
                add_multiple(y + first, factor + i * d + first, delta, d - first)
            fill(
                joint + s,
                tile.padded - s,
                job.panels[k * job.panel_size] - dot(y, y, d) * 0.5 / LN2,
            )


@Kernel
def prepare_tied(job: Sweep, k: int, worker: int) -> None:
    """Spherical panels of the whitened means; the one triangle follows the last of them."""
    d, panel = job.d, job.panels + k * job.panel_size
    if k == 0:
        triangle = job.panels + job.n_components * job.panel_size
        fill(job.offsets + job.n_components * d, d, 0.0)
        _pack_triangle(job.factors, job.offsets + job.n_components * d, d, triangle)
    _set_constant(job, k, job.factors, d + 1)
    panel[1] = 1.0
    for j in range(d):
        whitened = 0.0
        for i in range(j + 1):
            whitened += job.factors[i * d + j] * job.offsets[k * d + i]
        panel[j + 2] = whitened * TO_BITS
    panel[d + 2] = dot(panel + 2, panel + 2, d)


@Kernel
def tied(job: Sweep, tile: Tile) -> None:
    triangle = job.panels + job.n_components * job.panel_size
    _whiten_tile(tile.x, tile.padded, job.d, triangle, tile.work)
    _round_joint(job, tile, tile.work)
    for at in range(tile.n_active):
        k = tile.active[at]
        if job.is_far[k]:
            _from_mean(job, tile.x, tile.padded, k, tile.work)
            x, constant = tile.work, job.panels[k * job.panel_size]
            _full_joint(x, tile.padded, job.d, constant, triangle, tile.joint + k * job.pitch)


@Kernel
def prepare_diagonal(job: Sweep, k: int, worker: int) -> None:
    d, panel = job.d, job.panels + k * job.panel_size
    _set_constant(job, k, job.factors + k * d, 1)
    for j in range(d):
        panel[2 * j + 1] = job.factors[k * d + j] * TO_BITS
        panel[2 * j + 2] = -panel[2 * j + 1] * job.offsets[k * d + j]


@Kernel
def diagonal(job: Sweep, tile: Tile) -> None:
    """With so few multiply-adds to a load, the rows must stay in the first-level cache."""
    d = job.d
    strip = max(_STRIP_PACKETS // job.d, 1) * job.packet
    count = tile.n_active
    for s in range(0, tile.padded, strip):
        rows, at = min(strip, tile.padded - s), 0
        while at < count:
            x = tile.x + s * d
            k = tile.active[at]
            other = tile.active[min(at + 1, count - 1)]
            if job.is_far[k]:
                _from_mean(job, x, rows, k, tile.work)
                x = tile.work
            if job.is_far[k] or job.is_far[other]:
                other = k
            _diagonal_joints(job, x, rows, tile.joint + s, k, other)
            at += 1 + (other != k)


@Kernel
def prepare_spherical(job: Sweep, k: int, worker: int) -> None:
    d, panel = job.d, job.panels + k * job.panel_size
    _set_constant(job, k, job.factors + k, 0)
    panel[1] = job.factors[k] * TO_BITS * (job.factors[k] * TO_BITS)
    for j in range(d):
        panel[j + 2] = job.means[k * d + j] - job.origin[j]
    panel[d + 2] = dot(panel + 2, panel + 2, d)


@Kernel
def spherical(job: Sweep, tile: Tile) -> None:
    _round_joint(job, tile, tile.x)


class Costs(NamedTuple):
    """Of stages that take rows with gaps, and so have methods of their own."""

    lane_size: Callable[[int, int], int]  # of `Tile.lanes`, from d and the elements in a matrix
    work: Callable[[bool, int, int], int]  # multiply-adds for a row, from `is_full`, d and K
    is_full: bool
    has_errors: bool = False


class Density(NamedTuple):
    """A way to compute the joints."""

    prepare: Kernel
    stage: Kernel
    panel_size: Callable[[int], int]  # for each component, from d
    is_square: bool  # it costs d^2 for each component
    has_triangle: bool = False  # one follows the panels, and costs d^2 for all
    group: int = 1  # components whose panels are interleaved
    is_round: bool = False  # a factor is one number
    costs: Costs | None = None

    def factors(self, size: int, d: int) -> tuple[int, int]:
        """The elements in a factor, and how many factors a mixture has."""
        cell = d * d if self.is_square or self.has_triangle else 1 if self.is_round else d
        return cell, 1 if self.has_triangle else size


def _full_size(d: int) -> int:
    return triangle_size(d) + 1


def _diagonal_size(d: int) -> int:
    return 2 * d + 1


def _round_size(d: int) -> int:
    return d + 3


FULL_DENSITY = Density(prepare_full, full, _full_size, True)
TIED_DENSITY = Density(prepare_tied, tied, _round_size, False, True)
DIAGONAL_DENSITY = Density(prepare_diagonal, diagonal, _diagonal_size, False)
SPHERICAL_DENSITY = Density(prepare_spherical, spherical, _round_size, False, is_round=True)
