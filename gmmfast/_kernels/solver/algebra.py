"""Covariances, scatters and precision factors, in any layout."""

import math

from ..compiler import Doubles, routine
from ..products import BLOCK, inner_with_product
from ..vectors import add, inner, put
from .model import LayoutRecord


@routine
def add_outer(layout: LayoutRecord, matrix: Doubles, vector: Doubles, weight: float) -> None:
    """Add weight v v'. Its two halves are rounded alike."""
    d = layout.d
    for i in range(d):
        if layout.is_square:
            for j in range(d):
                matrix[i * d + j] += weight * (vector[i] * vector[j])
        else:
            matrix[i % layout.width] += weight * vector[i] * vector[i] * (layout.width / d)


@routine
def log_det(layout: LayoutRecord, factor: Doubles) -> float:
    """Of a covariance, from its precision factor."""
    logs = 0.0
    for j in range(layout.width):
        logs += math.log(factor[j * layout.step])
    return -2 * logs * (layout.d / layout.width)


@routine
def trace(layout: LayoutRecord, factor: Doubles, matrix: Doubles) -> float:
    """Of precision @ matrix."""
    d, result = layout.d, 0.0
    if not layout.is_square:
        for i in range(layout.width):
            result += factor[i] * matrix[i] * factor[i]
        return result * (d / layout.width)
    # The sum of U * (matrix @ U), a block of rows at a time. The matrix is symmetric, so what lies
    # left of a diagonal block counts twice.
    for first in range(0, 0 if layout.team.is_stopped else d, BLOCK):
        rows, corner = min(d - first, BLOCK), first * (d + 1)
        result += inner_with_product(
            factor + corner, matrix + corner, factor + corner, d, rows, d - first, rows
        )
        result += 2 * inner_with_product(
            factor + corner, matrix + first * d, factor + first, d, rows, d - first, first
        )
    return result


@routine
def whiten(layout: LayoutRecord, out: Doubles, factor: Doubles, vector: Doubles) -> None:
    """U' vector."""
    put(out, 0.0, layout.d)
    for i in range(layout.d):
        if layout.is_square:
            add(out, factor + i * layout.d, vector[i], layout.d)
        else:
            out[i] = factor[i * layout.column_step] * vector[i]


@routine
def misfit(layout: LayoutRecord, factor: Doubles, scatter: Doubles, count: float) -> float:
    """log det C + trace(inverse(C) S) - d, for C from the factor and rows of covariance S.

    It is -2 times the mean log density of those rows, less a constant; log det S if C is S.
    """
    return log_det(layout, factor) + trace(layout, factor, scatter) / count - layout.d


@routine
def times(layout: LayoutRecord, out: Doubles, matrix: Doubles, vector: Doubles) -> None:
    for i in range(layout.d):
        if layout.is_square:
            out[i] = inner(matrix + i * layout.d, vector, layout.d)
        else:
            out[i] = matrix[i * layout.column_step] * vector[i]


@routine
def add_precision(layout: LayoutRecord, matrix: Doubles, factor: Doubles, weight: float) -> None:
    """Add weight U U'."""
    d = layout.d
    for i in range(layout.width):
        if layout.is_square:
            for j in range(0 if layout.team.is_stopped else i + 1):
                matrix[i * d + j] += weight * inner(factor + i * d + i, factor + j * d + i, d - i)
                matrix[j * d + i] = matrix[i * d + j]
        else:
            matrix[i] += weight * factor[i] * factor[i]
