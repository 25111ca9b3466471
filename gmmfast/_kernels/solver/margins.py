"""Steps of Lloyd's algorithm that look only at rows which may change cluster (Hamerly, 2010).

A row's margin is the distance to its second nearest centre, less that to its nearest. It keeps its
label until its own centre's moves, and the largest of the others', add up to that.
"""

import math

from ..compiler import Doubles, Indices, Integers, Record, routine
from ..compiler.workspace import array, part
from ..passes import centroids, densities, responsibilities
from ..passes.plan import Program
from ..passes.slabs import run_pass
from ..passes.tiles import RowsRecord, Sweep
from ..vectors import largest, put

_MARGINS = Program(
    densities.SPHERICAL_DENSITY,
    (centroids.classify_with_margin, responsibilities.write_labels, responsibilities.write_peaks),
)
_ROUNDING = 1e-6  # of the typical distance to a centre


class Margins(Record):
    sweep: Sweep = part(lambda s: s.of_pass(_MARGINS))
    unsure: RowsRecord = part()
    order: Indices = array(lambda s: s.n + 1, is_zeroed=False)  # their places among all the rows
    new_labels: Integers = array("n", is_zeroed=False)
    new_margins: Doubles = array("n", is_zeroed=False)
    limits: Doubles = array("n", is_zeroed=False)  # the drift up to which each row is sure
    drifts: Doubles = array("K")  # since the start, for the rows of each cluster
    moves: Doubles = array("K")


@routine
def forget_margins(job: Margins, rows: RowsRecord, like: Sweep) -> None:
    """With no row sure."""
    unsure, sweep = job.unsure, job.sweep
    unsure.X = rows.X
    unsure.row_stride = rows.row_stride
    unsure.column_stride = rows.column_stride
    sweep.rows = unsure
    sweep.row_order = job.order
    sweep.is_ordered = sweep.stride = 1
    sweep.n_components = like.n_components
    sweep.means = sweep.about = like.means
    sweep.factors = like.factors
    sweep.log_weights = like.log_weights
    sweep.near = like.near
    sweep.out.labels = job.new_labels
    sweep.out.peaks = job.new_margins
    put(job.limits, -math.inf, rows.n)
    put(job.drifts, 0.0, like.n_components)


@routine
def _add_row(rows: RowsRecord, i: int, sign: float, k: int, sums: Sweep) -> int:
    """To a cluster's count and mean. Returns whether the mean has kept its digits."""
    weight = sign * (rows.weights[i] if rows.weighted else 1.0)
    mean = sums.new_means + k * sums.d
    sums.counts[k] += weight
    for j in range(sums.d):
        value = rows.X[i * rows.row_stride + j * rows.column_stride]
        mean[j] += (value - mean[j]) * (weight / sums.counts[k])
    return sums.counts[k] > abs(weight) / 2


@routine
def step_by_margins(
    job: Margins, rows: RowsRecord, labels: Integers, sums: Sweep, unit: float
) -> int:
    """Bring the labels up to date with `sums.means`, and the counts and `new_means` with them.
    `moves` has how far each centre has just come. Returns zero if all rows must be tallied anew."""
    size, order, limits, drifts = sums.n_components, job.order, job.limits, job.drifts
    most = job.moves[largest(job.moves, size)]
    for k in range(size):
        drifts[k] += job.moves[k] + most
    count = 0
    for i in range(rows.n):
        order[count] = i
        count += 0 if limits[i] > drifts[labels[i]] else 1
    job.unsure.n = count
    run_pass(job.sweep, 0)
    is_exact = 1
    for at in range(0 if job.sweep.team.is_stopped else count):
        i = order[at]
        label = job.new_labels[at]
        limits[i] = drifts[label] + (job.new_margins[at] - _ROUNDING) * unit
        if label != labels[i]:
            is_exact = _add_row(rows, i, -1.0, labels[i], sums) and is_exact
            is_exact = _add_row(rows, i, 1.0, label, sums) and is_exact
            labels[i] = label
    return is_exact
