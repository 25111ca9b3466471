"""The driver of a pass, and the E step on rows in memory."""

from ..compiler import Doubles, Kernel, Record, routine
from ..compiler.workspace import array, part
from ..passes.slabs import run_pass
from ..passes.sums import FULL
from ..passes.tiles import Sweep
from ..vectors import copy, scale
from .model import LayoutRecord, MixtureRecord, StatsRecord, narrow
from .sizes import Sizes


def _taken(sizes: Sizes) -> Sizes:
    """Return the sizes with the layout of the scatters that the pass takes."""
    return sizes._replace(model=sizes.model.by_column(sizes.of_pass().order == FULL))


class EStepRecord(Record):
    sweep: Sweep = part(Sizes.of_pass)
    taken: LayoutRecord = part(_taken)
    scatters: Doubles = array(lambda s: _taken(s).matrices, is_zeroed=False)
    about: Doubles = array("K", "d")


@routine
def take_pass(job: Sweep, mixture: MixtureRecord, out: StatsRecord) -> None:
    """Run one pass under a mixture. Its moments, if it takes any, go into `out`.

    They are taken about `job.centred_on` if that is set, and otherwise about the mixture's means.
    """
    job.n_components = mixture.size
    job.log_weights = mixture.log_weights
    job.means = mixture.means
    job.about = job.centred_on if job.centred_on else mixture.means
    job.dof = mixture.dof
    job.factors = mixture.factors
    job.covariances = mixture.covariances
    job.noise = mixture.noise
    job.log_widths = mixture.log_widths
    job.factor_stride = mixture.stride
    job.diagonal_stride = mixture.column_step
    job.normalised = not mixture.gives_distances
    if job.moments:
        job.counts = out.counts
        job.new_means = out.means
        job.scatters = out.scatters
        job.tails = out.tails
    run_pass(job, job.first_step)
    if job.moments:
        out.size = mixture.size
        out.log_likelihood = job.log_likelihood
        out.noise = job.noise_count


TAKE_PASS = Kernel(take_pass)


@routine
def accumulate(
    estep: EStepRecord, mixture: MixtureRecord, wanted: LayoutRecord, out: StatsRecord
) -> None:
    """Find a mixture's statistics, with scatters in the `wanted` layout.

    If the pass loses digits, it is taken again about the means and masses that it found.
    """
    job, size, scatters = estep.sweep, mixture.size, out.scatters
    is_narrowed = wanted.stride != estep.taken.stride
    if is_narrowed:
        out.scatters = estep.scatters
    job.near = job.usual_near
    job.centred_on = mixture.means
    scale(job.shares, mixture.weights, job.rows.weight / job.rows.n, size)
    take_pass(job, mixture, out)
    if job.inexact:
        copy(estep.about, out.means, size * wanted.d)
        job.centred_on = estep.about
        job.near = 0.0
        for k in range(size):
            job.shares[k] = min(job.shares[k], out.counts[k] / job.rows.n)
        take_pass(job, mixture, out)
    if is_narrowed:
        out.scatters = scatters
        narrow(wanted, scatters, estep.taken, estep.scatters, size)
