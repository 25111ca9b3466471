"""The compiled forms of `Layout`, `Stats` and `Mixture`."""

from ..compiler import Doubles, Record, routine
from ..compiler.workspace import array, constant, shared
from ..threads.team import Team
from ..vectors import add, copy, put

# No count is below this share, so that an empty component keeps a weight and a finite logarithm.
LEAST_SHARE = 1e-100


class LayoutRecord(Record):
    team: Team = shared()  # loops of d^3 steps end when it is stopped
    d: int = constant()
    width: int = constant(lambda s: s.layout.width(s.d))  # of a diagonal
    cell: int = constant()  # elements in a matrix
    step: int = constant(lambda s: s.layout.by_column.strides(s.d)[1])  # along its diagonal
    # From one component's matrix to the next, and from one column's variance: zero if they share.
    stride: int = constant(lambda s: s.layout.strides(s.d)[0])
    column_step: int = constant(lambda s: s.layout.strides(s.d)[1])
    is_square: int = constant(lambda s: s.layout.is_square)
    is_shared: int = constant(lambda s: s.layout.is_shared)
    update: int = constant(lambda s: s.layout.update.address())  # the kernel that factorises it


class StatsRecord(Record):
    size: int
    log_likelihood: float
    noise: float  # its count
    counts: Doubles = array("K")
    means: Doubles = array("K", "d")
    tails: Doubles = array("K", 2)  # see `dof.take_in`
    scatters: Doubles = array("own_matrices", is_zeroed=False)


class MixtureRecord(Record):
    size: int
    is_estimate: int
    has_axes: int
    floored: float  # the most of any component: see `cholesky.Update`
    noise: float  # its weight
    log_widths: Doubles  # see `Sweep`
    weights: Doubles = array("K")
    log_weights: Doubles = array("K")
    shrinkage: Doubles = array("K")  # the share of each matrix that is borrowed
    dof: Doubles = array("K")  # of Student's t, where the passes read them
    means: Doubles = array("K", "d")
    covariances: Doubles = array("own_matrices", is_zeroed=False)
    factors: Doubles = array("matrices", is_zeroed=False)
    axes: Doubles = array(lambda s: s.matrices if s.model.has_axes else 0)


@routine
def matrices(layout: LayoutRecord, size: int) -> int:
    return 1 if layout.is_shared else size


@routine
def count_behind(layout: LayoutRecord, stats: StatsRecord, k: int, weight: float) -> float:
    """Of matrix k, in statistics of this weight."""
    return weight if layout.is_shared else max(stats.counts[k], LEAST_SHARE * weight)


@routine
def copy_stats(layout: LayoutRecord, out: StatsRecord, source: StatsRecord) -> None:
    out.size, out.log_likelihood, out.noise = source.size, source.log_likelihood, source.noise
    copy(out.counts, source.counts, source.size)
    copy(out.means, source.means, source.size * layout.d)
    copy(out.scatters, source.scatters, matrices(layout, source.size) * layout.cell)


@routine
def copy_component(
    layout: LayoutRecord, out: StatsRecord, place: int, source: StatsRecord, k: int
) -> None:
    """A shared scatter stays as it is."""
    out.counts[place] = source.counts[k]
    copy(out.means + place * layout.d, source.means + k * layout.d, layout.d)
    if not layout.is_shared:
        copy(out.scatters + place * layout.cell, source.scatters + k * layout.cell, layout.cell)


@routine
def copy_mixture(layout: LayoutRecord, out: MixtureRecord, source: MixtureRecord) -> None:
    size, elements = source.size, matrices(layout, source.size) * layout.cell
    out.size, out.is_estimate, out.has_axes = size, source.is_estimate, source.has_axes
    out.floored, out.noise, out.log_widths = source.floored, source.noise, source.log_widths
    copy(out.weights, source.weights, size)
    copy(out.log_weights, source.log_weights, size)
    copy(out.dof, source.dof, size)
    copy(out.shrinkage, source.shrinkage, size)
    copy(out.means, source.means, size * layout.d)
    copy(out.covariances, source.covariances, elements)
    copy(out.factors, source.factors, elements)
    copy(out.axes, source.axes, elements if source.has_axes else 0)


@routine
def narrow(
    layout: LayoutRecord, out: Doubles, wide: LayoutRecord, scatters: Doubles, size: int
) -> None:
    """The part that `layout` keeps of scatters that are one to a component."""
    put(out, 0.0, matrices(layout, size) * layout.cell)
    for k in range(size):
        source, target = scatters + k * wide.cell, out + k * layout.stride
        if layout.cell == wide.cell:
            add(target, source, 1.0, layout.cell)
        else:
            for j in range(wide.width):
                target[j % layout.width] += source[j * wide.step] * (layout.width / wide.width)


@routine
def narrow_stats(
    layout: LayoutRecord, out: StatsRecord, wide: LayoutRecord, source: StatsRecord
) -> None:
    out.size, out.noise = source.size, source.noise
    copy(out.counts, source.counts, source.size)
    copy(out.means, source.means, source.size * layout.d)
    narrow(layout, out.scatters, wide, source.scatters, source.size)
