"""An E step on rows in memory: one pass, and a second if the first lost digits."""

import numpy as np

from ..compiler.records import Doubles, Record, data_address, fields
from ..compiler.routines import routine
from ..passes.slabs import run_pass
from ..passes.tiles import Sweep
from ..vectors import copy, scale
from .model import Form, Mixture, Stats, narrow


@fields
class Rows(Record):
    X: Doubles
    n: int
    row_stride: int
    column_stride: int
    weights: Doubles
    weighted: int
    weight: float  # in all


@fields
class EStep(Record):
    sweep: Sweep
    taken: Form  # of the scatters that the sweep takes
    scatters: Doubles  # in that form
    about: Doubles
    weight: float
    near: float


@routine
def point_at(job: Sweep, rows: Rows) -> None:
    job.data, job.n, job.weights, job.weighted = rows.X, rows.n, rows.weights, rows.weighted
    job.row_stride, job.column_stride = rows.row_stride, rows.column_stride
    job.address, job.row_bytes = job.pointer_to("data")[0], 8 * rows.row_stride


@routine
def use_mixture(job: Sweep, form: Form, mixture: Mixture) -> None:
    job.n_components = mixture.size
    job.log_weights = mixture.log_weights
    job.factors, job.covariances = mixture.factors, mixture.covariances
    job.noise, job.log_widths = mixture.noise, mixture.log_widths
    job.means = job.about = mixture.means
    job.factor_stride = 0 if form.is_shared else form.cell
    job.diagonal_stride = form.step * (form.width == form.d)


@routine
def accumulate(estep: EStep, form: Form, mixture: Mixture, wanted: Form, out: Stats) -> None:
    """Of a mixture in one form, with scatters in another."""
    job, size = estep.sweep, mixture.size
    is_direct = wanted.cell == estep.taken.cell and not wanted.is_shared
    use_mixture(job, form, mixture)
    job.counts, job.new_means, job.near = out.counts, out.means, estep.near
    job.scatters = out.scatters if is_direct else estep.scatters
    scale(job.shares, mixture.weights, estep.weight / job.n, size)
    run_pass(job, 0)
    if job.inexact:  # again, about the means and masses that it found
        copy(estep.about, out.means, size * form.d)
        job.about, job.near = estep.about, 0.0
        for k in range(size):
            job.shares[k] = min(job.shares[k], out.counts[k] / job.n)
        run_pass(job, 0)
    out.size, out.log_likelihood, out.noise = size, job.log_likelihood, job.noise_count
    if not is_direct:
        narrow(wanted, out.scatters, estep.taken, estep.scatters, size)


def set_rows(rows: Rows, X: np.ndarray, weights: np.ndarray | None, weight: float) -> None:
    """From Python, for aligned float64 rows. The caller keeps them alive."""
    rows.X = data_address(X)
    rows.n = len(X)
    rows.weight = weight
    rows.weighted = weights is not None
    rows.row_stride, rows.column_stride = X.strides[0] // 8, X.strides[1] // 8
    rows.weights = 0 if weights is None else data_address(weights)
