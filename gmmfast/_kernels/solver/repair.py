"""Split every component, let EM settle, and merge back to K.

A component over two clusters stays split, and two on one cluster are merged, as many at once as
there are. A dense clump gets a component too.
"""

from ..compiler import Doubles, Integers, Record, routine
from ..compiler.workspace import array, part
from .accumulation import accumulate
from .clumps import Scan, add_clump
from .iteration import Run, iterate, restart, start_from
from .merges import Merger, merge_down
from .model import LayoutRecord, MixtureRecord, StatsRecord
from .regularisation import ObjectiveRecord
from .splits import Splitter, split, use_typical_precision

_GROWN_STEPS = 6  # with 4, one fit in two misses a cluster of a 10 x 10 grid


class Repair(Record):
    """Its sizes are for 2 K + 1 components, each with its own covariance."""

    objective: ObjectiveRecord = part()
    run: Run = part(lambda s: s._replace(is_accelerated=False))
    splitter: Splitter = part()
    merger: Merger = part()
    scan: Scan = part()
    seeks_clump: int  # until a scan finds none
    halves: StatsRecord = part()
    parents: Integers = array("K")


@routine
def _grow(job: Repair, layout: LayoutRecord, mixture: MixtureRecord, rows: Doubles) -> int:
    """Split `job.halves`, and run EM from them. Returns whether there was anything to split."""
    run, stats, objective = job.run, job.halves, job.objective
    size = stats.size
    if not start_from(run, stats):
        return 0
    use_typical_precision(job.splitter, run.mixture)
    for k in range(size):
        job.parents[k] = k
        if rows[k] >= 2 * (objective.rows_needed + 1):
            job.parents[stats.size] = k
            split(job.splitter, run.mixture, stats, k)
    last = stats.size
    job.parents[last] = add_clump(job.scan, layout, mixture, stats) if job.seeks_clump else -1
    job.seeks_clump = stats.size > last
    if stats.size == size or not start_from(run, stats):
        return 0
    restart(run, 0, 0.0, _GROWN_STEPS)
    iterate(run)
    return run.n_iter == _GROWN_STEPS


@routine
def split_and_merge(job: Repair, model: LayoutRecord, mixture: MixtureRecord, rows: Doubles) -> int:
    """Of `job.halves`, in place. They are the statistics of a mixture that has labelled the rows,
    with these numbers of observations. Returns whether the merges did more than undo the splits."""
    stats, layout = job.halves, job.objective.layout
    wanted = stats.size
    if not _grow(job, model, mixture, rows):
        return 0
    size = stats.size
    accumulate(job.run.estep, job.run.mixture, layout, stats)
    merge_down(job.merger, job.run.mixture, stats, wanted)
    for k in range(size):
        if job.merger.homes[k] != job.parents[k]:
            return stats.size == wanted
    return 0
