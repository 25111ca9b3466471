"""An E step on rows in memory: one pass, and a second if the first lost digits."""

from ..compiler import Doubles, Record, routine
from ..compiler.workspace import array, part
from ..passes.slabs import run_pass
from ..passes.sums import FULL
from ..passes.tiles import Sweep
from ..vectors import copy, scale
from .model import LayoutRecord, MixtureRecord, StatsRecord, narrow
from .sizes import Sizes


def _taken(sizes: Sizes) -> Sizes:
    """With the layout of the scatters that the pass takes."""
    return sizes._replace(model=sizes.model.by_column(sizes.of_pass().order == FULL))


class EStepRecord(Record):
    sweep: Sweep = part(Sizes.of_pass)
    taken: LayoutRecord = part(_taken)
    scatters: Doubles = array(lambda s: _taken(s).matrices, is_zeroed=False)
    about: Doubles = array("K", "d")


@routine
def use_mixture(job: Sweep, layout: LayoutRecord, mixture: MixtureRecord) -> None:
    job.n_components = mixture.size
    job.log_weights = mixture.log_weights
    job.means = job.about = mixture.means
    job.dof = mixture.dof
    job.factors = mixture.factors
    job.covariances = mixture.covariances
    job.noise = mixture.noise
    job.log_widths = mixture.log_widths
    job.factor_stride = layout.stride
    job.diagonal_stride = layout.column_step
    job.normalised = 1


@routine
def accumulate(
    estep: EStepRecord,
    layout: LayoutRecord,
    mixture: MixtureRecord,
    wanted: LayoutRecord,
    out: StatsRecord,
) -> None:
    """Of a mixture in one layout, with scatters in another."""
    job, size = estep.sweep, mixture.size
    is_direct = wanted.stride == estep.taken.stride
    use_mixture(job, layout, mixture)
    job.counts = out.counts
    job.tails = out.tails
    job.new_means = out.means
    job.scatters = out.scatters if is_direct else estep.scatters
    job.near = job.usual_near
    scale(job.shares, mixture.weights, job.rows.weight / job.rows.n, size)
    run_pass(job, 0)
    if job.inexact:  # again, about the means and masses that it found
        copy(estep.about, out.means, size * layout.d)
        job.about = estep.about
        job.near = 0.0
        for k in range(size):
            job.shares[k] = min(job.shares[k], out.counts[k] / job.rows.n)
        run_pass(job, 0)
    out.size = size
    out.log_likelihood = job.log_likelihood
    out.noise = job.noise_count
    if not is_direct:
        narrow(wanted, out.scatters, estep.taken, estep.scatters, size)
