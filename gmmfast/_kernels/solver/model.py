"""The records of a layout, of sufficient statistics and of a mixture.

`Stats` and `Mixture` are these same records, with methods for Python. So a kernel takes them as
they are.
"""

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
    """Weighted moments of each component's rows, each about its own mean."""

    size: int  # K
    log_likelihood: float  # sum of w_i log p(x_i)
    noise: float  # the count of a noise component
    counts: Doubles = array("K")  # sum of w_i r_ik
    means: Doubles = array("K", "d")
    # Sum of w_i r_ik (x_i - mean_k)(x_i - mean_k)', in the layout's shape.
    scatters: Doubles = array("own_matrices", is_zeroed=False)
    tails: Doubles = array("K", 2)  # for Student's t: see `dof.take_in`


class MixtureRecord(Record):
    """p(x) = noise / volume + sum over k of weights[k] N(x | means[k], covariances[k])."""

    size: int  # K
    stride: int = constant(lambda s: s.layout.strides(s.d)[0])  # as in `LayoutRecord`
    column_step: int = constant(lambda s: s.layout.strides(s.d)[1])
    gives_distances: int  # the E step then leaves out the weights and the normalising constants
    has_axes: int
    floored: float  # how much the floor mattered to any component: see `cholesky.Update`
    noise: float  # the weight of a uniform component, or zero
    log_widths: Doubles  # (d,): of that component's box, in bits
    weights: Doubles = array("K")
    log_weights: Doubles = array("K")  # the E step's constants, which differ for variational Bayes
    shrinkage: Doubles = array("K")  # the share of each covariance that is borrowed
    dof: Doubles = array("K")  # for Student's t, whose scale matrices `covariances` then holds
    means: Doubles = array("K", "d")
    covariances: Doubles = array("own_matrices", is_zeroed=False)
    factors: Doubles = array("matrices", is_zeroed=False)  # upper triangular U: precision = U U'
    axes: Doubles = array(lambda s: s.matrices if s.model.has_axes else 0)  # for the next M step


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
    if source.tails:
        copy(out.tails, source.tails, 2 * source.size)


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
    out.size, out.has_axes = size, source.has_axes
    out.floored, out.noise, out.log_widths = source.floored, source.noise, source.log_widths
    copy(out.weights, source.weights, size)
    copy(out.log_weights, source.log_weights, size)
    copy(out.means, source.means, size * layout.d)
    copy(out.covariances, source.covariances, elements)
    copy(out.factors, source.factors, elements)
    if source.shrinkage:
        copy(out.shrinkage, source.shrinkage, size)
    if source.dof:
        copy(out.dof, source.dof, size)
    if source.has_axes:
        copy(out.axes, source.axes, elements)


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
