"""Coordinates for k-means to look at the rows in. Each can see clusters that the others miss.

Without the standardised view, the quality benchmark's wine goes from 23 nats to 64. Without the
invariant one, sheared goes from 0 to 20; without the stretched one, plateau from 0.5 to 3.4.
A view is stored column by column, and is centred.
"""

import math

from ..compiler import Doubles, Record, micro, routine
from ..compiler.simd import Int, Pointer, loop
from ..compiler.workspace import array, constant, part
from ..elementary import LN2, exp2_above
from ..passes.tiles import RowsRecord
from ..vectors import add, inner, largest, multiply, put, scale, total
from .rotations import Rotation, decompose
from .scales import Columns
from .sizes import Sizes

# The invariant view costs d^2 a row and d^3 besides: at 64 columns, a third of a diagonal fit.
_MOST_WHITENED, _MOST_WHITENED_IF_DIAGONAL = 128, 32
_FLAT = 1e-13  # of the largest variance: an axis with less is rounding
_ODD, _EVEN = 7.4, 33.7  # Hyvarinen's (1998) weights, for y exp(-y^2 / 2) and exp(-y^2 / 2)
_BLOCK = 256  # rows whose columns stay in the cache while they are mixed


def _whitens(sizes: Sizes) -> bool:
    return 1 < sizes.d <= (_MOST_WHITENED if sizes.layout.is_square else _MOST_WHITENED_IF_DIAGONAL)


class Views(Record):
    d: int = constant()
    view: RowsRecord = part()  # the current one
    # At least n, and in whole registers. A power of two would map all columns to one cache set.
    pitch: int = constant(lambda s: s.n + 8)
    current: Doubles = array("d", lambda s: s.n + 8, is_zeroed=False)
    spare: Doubles = array(_whitens, "d", lambda s: s.n + 8, is_zeroed=False)
    shares: Doubles = array("n")  # the weights, over their sum
    squares: Doubles = array("n")
    products: Doubles = array("n")
    skew: Doubles = array("d")
    moments: Doubles = array(_whitens, "d", "d")
    axes: Doubles = array(_whitens, "d", "d")
    rotation: Rotation = part(lambda s: Sizes(s.d) if _whitens(s) else None)


@routine
def standardise(views: Views, rows: RowsRecord, columns: Columns) -> None:
    """No change of a column's units alters it."""
    view, n = views.view, rows.n
    view.n, view.weights, view.weighted, view.weight = n, rows.weights, rows.weighted, rows.weight
    view.X = views.current
    view.row_stride = 1
    view.column_stride = views.pitch
    put(views.shares, 1 / rows.weight, n)
    if rows.weighted:
        multiply(views.shares, views.shares, rows.weights, n)
    put(views.products, 1.0, n)
    for j in range(views.d):
        column, source = view.X + j * views.pitch, rows.X + j * rows.column_stride
        middle = columns.middles[j]
        factor = 1 / columns.units[j]
        for i in range(n):
            column[i] = (source[i * rows.row_stride] - middle) * factor
        add(column, views.products, -inner(column, views.shares, n), n)


@routine
def _sum_squares(views: Views) -> None:
    view = views.view
    put(views.squares, 0.0, view.n)
    for j in range(views.d):
        column = view.X + j * views.pitch
        multiply(views.products, column, column, view.n)
        add(views.squares, views.products, 1.0, view.n)


@routine
def _find_axes(views: Views, weights: Doubles) -> None:
    """The eigenvectors of the weighted second moments."""
    view, d, pitch = views.view, views.d, views.pitch
    put(views.moments, 0.0, d * d)
    for first in range(0, view.n, _BLOCK):
        X, n = view.X + first, min(view.n - first, _BLOCK)
        for i in range(d):
            multiply(views.products, X + i * pitch, weights + first, n)
            for j in range(i + 1):
                views.moments[i * d + j] += inner(views.products, X + j * pitch, n)
                views.moments[j * d + i] = views.moments[i * d + j]
    decompose(views.rotation, views.moments, 1, views.axes, 0)


@routine
def _turn(views: Views) -> None:
    view, d, pitch = views.view, views.d, views.pitch
    for first in range(0, view.n, _BLOCK):
        n = min(view.n - first, _BLOCK)
        for i in range(d):
            out = views.spare + i * pitch + first
            put(out, 0.0, n)
            for j in range(d):
                add(out, view.X + j * pitch + first, views.axes[i * d + j], n)
    views.current, views.spare = views.spare, views.current
    view.X = views.current


@micro
def _bell(out: Pointer, y: Pointer, n: Int) -> None:
    """exp(-y^2 / 2), to the end of the last register."""
    exp2 = exp2_above(out.scalar(-100))
    for i in loop(0, n, out.lanes):
        out.store(i, exp2(y.load(i, out.lanes) * y.load(i, out.lanes) * (-0.5 / LN2)))


@routine
def make_invariant(views: Views) -> int:
    """No invertible linear map alters it. Returns whether the rows span two directions or more.

    Whitening alone shrinks the direction that separates clusters. So the whitened rows are turned
    to their least Gaussian axes by fourth moments (Tyler et al., 2009), and each axis is weighted
    by the root of Hyvarinen's estimate of its negentropy.
    """
    if not views.rotation:
        return 0
    d, n, variances = views.d, views.view.n, views.rotation.values
    _find_axes(views, views.shares)
    if not variances[1] > _FLAT * variances[0]:
        return 0
    for j in range(d):
        factor = 1 / math.sqrt(variances[j]) if variances[j] > _FLAT * variances[0] else 0.0
        scale(views.axes + j * d, views.axes + j * d, factor, d)
    _turn(views)
    _sum_squares(views)
    multiply(views.squares, views.squares, views.shares, n)
    _find_axes(views, views.squares)
    _turn(views)
    for j in range(d):
        column = views.view.X + j * views.pitch
        _bell(views.products, column, n)
        multiply(views.products, views.products, views.shares, n)
        odd, even = inner(views.products, column, n), total(views.products, n) - math.sqrt(0.5)
        scale(column, column, math.sqrt(_ODD * odd * odd + _EVEN * even * even + 1e-6), n)
    return 1


@routine
def stretch(views: Views) -> None:
    """Rows pushed out in proportion to their distance from the mean, on the side they skew to.

    k-means prefers clusters of equal size. Here it prefers a small one in the tail.
    """
    view = views.view
    d = views.d
    n = views.view.n
    skew = views.skew
    radii = views.squares
    _sum_squares(views)
    multiply(views.products, radii, views.shares, n)
    reach = math.sqrt(max(radii[largest(radii, n)], 1e-300))
    for j in range(d):
        skew[j] = inner(views.products, view.X + j * views.pitch, n) / reach / reach / reach
    for i in range(n):
        radii[i] = math.sqrt(radii[i]) / reach
    length = max(math.sqrt(inner(skew, skew, d)), 1e-150)
    for j in range(d):
        add(radii, view.X + j * views.pitch, skew[j] / length / reach, n)
    for j in range(d):
        multiply(view.X + j * views.pitch, view.X + j * views.pitch, radii, n)
