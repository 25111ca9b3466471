"""Partitions of the rows: k-means in each view, and how far two partitions agree."""

from ..compiler import Doubles, Integers, Record, routine
from ..compiler.workspace import array, constant, part, shared
from ..passes import responsibilities
from ..passes.plan import Program
from ..passes.tiles import RowsRecord, copy_rows
from ..vectors import SumsByKey, clear, put, tally
from .accumulation import EStepRecord, accumulate
from .lloyd import MOST_STEPS, TOLERANCE, KMeans, copy_row, lloyd, seed
from .model import LayoutRecord, MixtureRecord, StatsRecord
from .scales import Columns
from .sizes import Sizes
from .views import Views, make_invariant, standardise, stretch

AS_GIVEN, STANDARDISED, INVARIANT, STRETCHED = range(4)
N_VIEWS = 4
_STRETCHED_UP_TO = 4  # among more clusters, the repair finds a small one at the edge sooner
_ROUGH_STEPS, _ROUGH_TOLERANCE = 10, 1e-3  # of k-means, unless it must be scikit-learn's


def _labelled(sizes: Sizes) -> Sizes:
    stages = responsibilities.read_labels, responsibilities.harden
    return sizes._replace(program=Program(None, stages, sizes.layout.by_column.moments))


class Partitioner(Record):
    rows: RowsRecord = shared()
    columns: Columns = shared()
    has_gaps: int = constant(lambda s: s.of_pass().takes_gaps)
    filled: Doubles = array(lambda s: s.of_pass().takes_gaps, "n", "d")
    complete: RowsRecord = part()  # the rows, with any gaps filled
    is_whole: int  # they are no sample, so the first partition must be scikit-learn's
    kmeans: KMeans = part()
    views: Views = part()
    labelled: EStepRecord = part(_labelled)  # takes the statistics of a partition
    members: MixtureRecord = part(
        lambda s: s._replace(model=s.model.by_column(False))
    )  # a row of each cluster
    overlaps: SumsByKey = part(lambda s: min(s.n, s.K * s.K))  # weight by pair of labels
    sums: Doubles = array(4, "K")


@routine
def agreement(job: Partitioner, first: Integers, second: Integers, size: int) -> float:
    """The least share of any cluster that it has in common with one of the other partition."""
    rows = job.rows
    table = job.overlaps
    sums = job.sums
    most = job.sums + 2 * size
    least = 1.0
    clear(table)
    for i in range(rows.n):
        tally(table, first[i] * size + second[i], rows.weights[i] if rows.weighted else 1.0, 0.0)
    put(sums, 0.0, 4 * size)
    for at in range(2 * table.size):
        key, weight = table.keys[at // 2], table.weights[at // 2]
        k = size + key % size if at % 2 else key // size
        sums[k] = sums[k] + weight
        most[k] = max(most[k], weight)
    for k in range(2 * size):
        least = min(least, most[k] / sums[k] if sums[k] else 0.0)
    return least


@routine
def use_rows(job: Partitioner, rows: RowsRecord) -> None:
    """Partition these rows from now on, with each column's middle value in any gaps."""
    complete, d = job.complete, job.views.d
    copy_rows(complete, rows)
    if not job.has_gaps:
        return
    complete.X = job.filled
    complete.row_stride = d
    complete.column_stride = 1
    for i in range(rows.n):
        row = complete.X + i * d
        copy_row(row, rows, i, d)
        for j in range(d):
            row[j] = row[j] if row[j] == row[j] else job.columns.middles[j]


@routine
def _look(job: Partitioner, view: int, size: int) -> int:
    """Point k-means at the rows in this view. Returns whether it is worth a look."""
    job.kmeans.rows = job.views.view
    if view == AS_GIVEN:
        job.kmeans.rows = job.complete
        return 1
    if size == 1:
        return 0
    if view == STANDARDISED:
        standardise(job.views, job.complete, job.columns)
        return job.views.d > 1  # otherwise it is the same view
    if view == INVARIANT:
        return make_invariant(job.views)
    if size <= _STRETCHED_UP_TO:
        stretch(job.views)
    return size <= _STRETCHED_UP_TO


@routine
def partition(job: Partitioner, view: int, size: int) -> int:
    """Label the rows by k-means in a view, and return whether that view applies.

    Views must be asked for in order, since each builds on the one before.
    """
    if not _look(job, view, size):
        return 0
    job.kmeans.size = size
    seed(job.kmeans)
    if not job.kmeans.is_finite:
        return 0
    if view == AS_GIVEN and job.is_whole:
        lloyd(job.kmeans, MOST_STEPS, TOLERANCE)
    else:
        lloyd(job.kmeans, _ROUGH_STEPS, _ROUGH_TOLERANCE)
    return 1


@routine
def sum_clusters(job: Partitioner, size: int, layout: LayoutRecord, out: StatsRecord) -> None:
    """Find the statistics of the rows by their last labels."""
    rows, labels, places = job.complete, job.kmeans.labels, job.sums
    job.members.size = size
    put(places, 0.0, size)
    for i in range(rows.n):
        places[labels[i]] = i
    for k in range(size):
        copy_row(job.members.means + k * layout.d, rows, int(places[k]), layout.d)
    rows.partition = labels
    job.labelled.sweep.rows = rows
    accumulate(job.labelled, job.members, layout, out)
