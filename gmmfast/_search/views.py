"""Coordinates for k-means to look at the rows in. Each can see clusters that the others miss."""

import numpy as np

from .._data import columns, sampling
from .._data.sources import Rows
from .._em.passes import overall
from .._kernels.axes import eigen
from .._kernels.update import times_transpose
from .._model.layout import FULL

_MOST_WHITENED_COLUMNS = 128  # the views below cost d^2 a row and d^3 besides
_ROWS = 4096  # that the axes are found from


def of(raw: Rows, described: columns.Columns) -> list[Rows]:
    """The rows as they are, which is scikit-learn's view; then the others.

    Without the standardised view, the benchmark's wine goes from 23 nats to 64. Without the
    invariant one, sheared goes from 0 to 20; without the stretched one, plateau from 0.5 to 3.4.
    """
    standard = standardised(raw, described)
    whitened = invariant(standard) if raw.d <= _MOST_WHITENED_COLUMNS else None
    return [view for view in (raw, standard, whitened, stretched(whitened or standard)) if view]


def standardised(rows: Rows, described: columns.Columns) -> Rows:
    """No change of a column's units alters it."""
    return Rows((rows.X - described.middles) / described.units, rows.weights)


def invariant(standard: Rows) -> Rows | None:
    """No invertible linear map alters it. None if the rows span fewer than two directions.

    Whitening alone shrinks the direction that separates clusters. So the whitened rows are turned
    to their least Gaussian axes by fourth moments (Tyler et al., 2009), and each axis is
    weighted by how far its values are from a Gaussian's.
    """
    sample = sampling.draw(standard, _ROWS, 0)
    whole = overall(sample, FULL)
    (variances,), (axes,) = eigen(whole.scatters / whole.counts[0])
    spanned = variances > 1e-13 * variances[0]
    if spanned.sum() < 2:
        return None
    whiten = axes[spanned] / np.sqrt(variances[spanned])[:, None]
    z = times_transpose(whiten, sample.X - whole.means)  # (directions, n)
    weights = sample.whole.counts()
    weights = weights / weights.sum()
    fourth = times_transpose(z * (weights * np.square(z).sum(0)), z)
    turn = eigen((fourth + fourth.T)[None])[1][0]
    turn *= _interest(times_transpose(turn, z.T), weights)[:, None]
    return Rows(times_transpose(standard.X, times_transpose(turn, whiten.T)), standard.weights)


def stretched(view: Rows) -> Rows:
    """Rows pushed out in proportion to their distance from the mean, on the side they skew to.

    k-means prefers clusters of equal size. Here it prefers a small one in the tail.
    """
    centred = view.X - np.average(view.X, axis=0, weights=view.weights)
    squares = np.einsum("ij,ij->i", centred, centred)
    skew = np.einsum("i,ij->j", squares / max(squares.max(), 1e-300) * view.whole.counts(), centred)
    skew /= max(np.abs(skew).max(), 1e-300)
    radii = np.sqrt(squares) + np.einsum("ij,j->i", centred, skew) / max(np.linalg.norm(skew), 1)
    return Rows(centred * (radii / max(radii.max(), 1e-300))[:, None], view.weights)


def _interest(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The root of Hyvarinen's estimate of negentropy, for rows of unit-variance values."""
    bell = np.exp(-0.5 * y * y) * weights
    odd, even = (bell * y).sum(1), bell.sum(1) - np.sqrt(0.5)
    return np.sqrt(7.4 * odd**2 + 33.7 * even**2 + 1e-6)
