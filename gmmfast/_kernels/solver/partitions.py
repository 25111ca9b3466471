"""Partitions of the rows: k-means in each view, and how far two partitions agree."""

from ..compiler.records import Doubles, Integers, Record, fields
from ..compiler.routines import routine
from ..vectors import Table, clear, put, tally
from .accumulation import EStep, Rows, accumulate, point_at
from .lloyd import KMeans, copy_row, lloyd, seed
from .model import Form, Mixture, Stats
from .scales import Columns
from .views import Views, make_invariant, standardise, stretch

AS_GIVEN, STANDARDISED, INVARIANT, STRETCHED = range(4)
N_VIEWS = 4
SAME = 0.9  # partitions that agree this well lead to one maximum, so one run serves
# A view that looks like the first is only a restart. Among many clusters every restart has its own
# few faults, which the repair mends: on 512 blobs, restarts double the time and gain nothing.
_RESTARTED_UP_TO = 32


@fields
class Partitioner(Record):
    rows: Rows
    complete: Rows  # the same, with any gaps filled
    has_gaps: int
    columns: Columns
    is_whole: int  # they are all of a small data set, so the first partition is scikit-learn's
    kmeans: KMeans
    views: Views
    labelled: EStep  # takes the statistics of its sweep's labels
    members: Mixture  # a row of each cluster, and weights of zero
    seen: Integers  # (N_VIEWS, n): labels
    n_seen: int
    shared: Table  # weight by pair of labels
    sums: Doubles  # (4, K)


@routine
def agreement(job: Partitioner, first: Integers, second: Integers, size: int) -> float:
    """The least share of any cluster that it has in common with one of the other partition."""
    rows, table, sums, most, least = job.rows, job.shared, job.sums, job.sums + 2 * size, 1.0
    clear(table)
    for i in range(rows.n):
        tally(table, first[i] * size + second[i], rows.weights[i] if rows.weighted else 1.0, 0.0)
    put(sums, 0.0, 4 * size)
    for at in range(2 * table.size):
        key, weight = table.keys[at // 2], table.weights[at // 2]
        k = size + key % size if at % 2 else key // size
        sums[k], most[k] = sums[k] + weight, max(most[k], weight)
    for k in range(2 * size):
        least = min(least, most[k] / sums[k] if sums[k] else 0.0)
    return least


@routine
def _fill_gaps(job: Partitioner) -> None:
    rows, complete, d = job.rows, job.complete, job.views.d
    complete.n, complete.weight = rows.n, rows.weight
    complete.weights, complete.weighted = rows.weights, rows.weighted
    for i in range(rows.n):
        row = complete.X + i * d
        copy_row(row, rows, i, d)
        for j in range(d):
            row[j] = row[j] if row[j] == row[j] else job.columns.middles[j]


@routine
def _looks_the_same(job: Partitioner, labels: Integers, size: int) -> int:
    """Whether the first partition's clusters would keep their rows in the current view."""
    view, d, kept = job.views.view, job.views.d, 0
    centres, counts = job.kmeans.centres, job.sums
    put(centres, 0.0, size * d)
    put(counts, 0.0, size)
    for i in range(view.n):
        counts[job.seen[i]] += 1
    for j in range(d):
        for i in range(view.n):
            centres[job.seen[i] * d + j] += view.X[j * view.column_stride + i] / counts[job.seen[i]]
    lloyd(job.kmeans, view, 0, 0.0)
    for i in range(view.n):
        kept += labels[i] == job.seen[i]
    return kept >= SAME * view.n


@routine
def partition(job: Partitioner, view: int, size: int, form: Form, out: Stats) -> int:
    """Whether k-means finds a new one in this view. Views must be asked for in order."""
    rows, sweep, d = job.complete, job.labelled.sweep, form.d
    if view == AS_GIVEN:
        job.n_seen = 0
        if job.has_gaps:
            _fill_gaps(job)
    elif size == 1:
        return 0
    elif view == STANDARDISED:
        standardise(job.views, rows, job.columns)
        if d == 1:  # it is the same view
            return 0
    elif view == INVARIANT:
        if not make_invariant(job.views):
            return 0
    elif size <= 4:  # among more, the repair finds a small one at the edge sooner
        stretch(job.views)
    else:
        return 0
    seen, is_exact = rows if view == AS_GIVEN else job.views.view, view == AS_GIVEN and job.is_whole
    job.kmeans.size = size
    job.kmeans.tallying.labels = sweep.labels = labels = job.seen + job.n_seen * rows.n
    if size > _RESTARTED_UP_TO and job.n_seen and _looks_the_same(job, labels, size):
        return 0
    seed(job.kmeans, seen)
    if not job.kmeans.is_finite:
        return 0
    lloyd(job.kmeans, seen, 300 if is_exact else 10, 1e-4 if is_exact else 1e-3)
    for earlier in range(job.n_seen):
        if agreement(job, labels, job.seen + earlier * rows.n, size) >= SAME:
            return 0
    job.n_seen, job.members.size, job.labelled.weight = job.n_seen + 1, size, rows.weight
    places = job.kmeans.tallying.counts
    put(places, 0.0, size)
    for i in range(rows.n):
        places[labels[i]] = i
    for k in range(size):
        copy_row(job.members.means + k * d, rows, int(places[k]), d)
    point_at(sweep, rows)
    accumulate(job.labelled, form, job.members, form, out)
    return 1
