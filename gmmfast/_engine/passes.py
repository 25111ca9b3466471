"""``accumulate(rows, mixture) -> Stats``, and the passes that take responsibilities as given."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._kernels import gaps, moments, responsibilities
from .._kernels.jit import Kernel
from .._kernels.plan import row_work
from .._kernels.sweep import Gaussians, sweep
from .data.sources import Block, Source, rows_for
from .mixture import Mixture, as_full, diagonals, per_component
from .stats import Stats, outer

OVERFLOW = (
    "The densities overflow float64: X has values that are too large, or too far from every "
    "component. Rescale X, or replace fill values with NaN."
)
_MOMENTS = {
    "means": (moments.first, moments.MEANS),
    "spherical": (moments.first, moments.SPHERICAL),
    "diag": (moments.diagonal, moments.DIAGONAL),
    "full": (moments.full, moments.FULL),
}
_SINGLE_FROM_ROWS = 2048  # below this, float32 arithmetic saves no time


def real_for(mixture: Mixture, n: int, is_single: bool) -> str:
    """The dtype of the arithmetic: float32 for float32 rows, where it has the digits and range.

    Rounding is amplified by P_jj S_jj, which is large when columns are nearly collinear, and by
    the distance between components in their own standard deviations.
    """
    if not is_single or n < _SINGLE_FROM_ROWS:
        return "float64"
    precisions, variances = mixture.precision_diagonals(), diagonals(mixture.covariances)
    enough = (
        (precisions * variances).max() < 1e4
        and (precisions * np.ptp(mixture.means, axis=0) ** 2).max() < 1e6
        and 1e-14 < variances.min() <= variances.max() < 1e20
    )
    return "float32" if enough else "float64"


def _block_stats(
    gaussians: Gaussians, stages: tuple[Kernel, ...], kind: str, real: str,
    about: np.ndarray | None,
    shares: np.ndarray | None, block: Block,
) -> Stats:  # fmt: skip
    stage, order = _MOMENTS[kind]
    return Stats._make(sweep(
        block.X, block.weights, gaussians, (*stages, stage), order,
        real=real, about=about, shares=shares, labels=block.labels,
    ))  # fmt: skip


def _lost_accuracy(stats: Stats, about: np.ndarray, expected: np.ndarray, real: str) -> bool:
    """The kernel's two tests, on the merged statistics: one block alone proves nothing."""
    scatters = diagonals(stats.scatters)
    shifts = stats.counts[:, None] * outer(stats.means - about, scatters)
    least = moments.LEAST_KEPT_32 if real == "float32" else moments.LEAST_KEPT_64
    lost = (stats.counts < moments.STARVED * expected) | (scatters < least * shifts).any(1)
    return bool(lost[expected < np.inf].any())


def _exact_stats(
    data: Source, gaussians: Gaussians, stages: tuple[Kernel, ...], kind: str, real: str,
    weights: np.ndarray,
) -> Stats:  # fmt: skip
    """One pass; and a second, about the means and masses that it found, if it lost digits."""
    about, survey = gaussians.means, data.survey
    rows = rows_for(row_work(about.shape, kind == "full" or gaussians.factors.ndim == 3))
    shares = weights if survey.weight == data.n else weights * (survey.weight / data.n)
    function = partial(_block_stats, gaussians, stages, kind, real, None, shares)
    stats = data.reduce(function, Stats.merge, rows)
    if real == "float32" and not math.isfinite(stats.log_likelihood + stats.scatters.sum()):
        return _exact_stats(data, gaussians, stages, kind, "float64", weights)
    if stats.doubtful and _lost_accuracy(stats, about, shares * data.n, real):
        shares = np.where(shares < np.inf, np.minimum(shares, stats.counts / data.n), shares)
        again = "diag" if kind == "spherical" else kind  # the E step's distances will not serve
        function = partial(_block_stats, gaussians, stages, again, "float64", stats.means, shares)
        stats = data.reduce(function, Stats.merge, rows).narrowed(kind)
    return stats


def _gap_stats(gaussians: Gaussians, block: Block) -> Stats:
    return Stats._make(gaps.expected_sums(block.X, block.weights, gaussians))


def _by_difference(data: Source, mixture: Mixture, real: str) -> Stats | None:
    """Get one scatter as what the rest leave of the total, which is taken once a fit.

    That is the only scatter of a tied model, or the heaviest of a few full ones. None where the
    difference would lose too many digits: clusters are then far apart, so that each row is kept by
    one component, and taking every scatter costs little more.
    """
    is_tied, shares = mixture.layout == "tied", mixture.weights.copy()
    left_out, whole = 0 if is_tied else int(shares.argmax()), overall(data, "full")
    least, total = 1e-2 if real == "float32" else 1e-4, diagonals(whole.scatters)
    reach = total / whole.counts[0] + np.square(mixture.means - whole.means).max(0)
    if least * (reach * mixture.precision_diagonals()[left_out]).max() > 1:
        return None
    if not is_tied:
        shares[left_out] = np.inf  # it keeps no row, and is only counted
    kind, stages = "means" if is_tied else "full", (responsibilities.normalise,)
    stats = _exact_stats(data, mixture.gaussians, stages, kind, real, shares)
    counts, offsets = stats.counts[:, None], stats.means - whole.means
    scatters = np.zeros(whole.scatters.shape) if is_tied else stats.scatters
    if not is_tied:
        if counts[left_out] < whole.counts[0] / 16:
            return None
        scatters[left_out] = offsets[left_out] = 0
        offsets[left_out] = -(counts * offsets).sum(0) / counts[left_out]
        stats.means[left_out] = whole.means[0] + offsets[left_out]
    offsets *= np.sqrt(counts)
    scatters[left_out] = (
        whole.scatters[0] - scatters.sum(0) - np.einsum("ki,kj->ij", offsets, offsets)
    )
    is_exact = (diagonals(scatters)[left_out] >= least * total).all()
    return stats._replace(scatters=scatters) if is_exact else None


def accumulate(data: Source, mixture: Mixture, layout: str | None = None) -> Stats:
    """One fused E step and moments, with scatters in `layout`: by default, the mixture's."""
    layout, survey = layout or mixture.layout, data.survey
    stats = None
    if survey.has_gaps:
        gaussians, square = mixture.gaussians, layout in ("full", "tied")
        if square and not mixture.is_square:
            gaussians = gaussians._replace(factors=as_full(mixture.factors, *mixture.means.shape))
        rows = rows_for(gaps.row_work(mixture.means.shape, gaussians.factors.ndim == 3))
        stats = data.reduce(partial(_gap_stats, gaussians), Stats.merge, rows).narrowed(layout)
    else:
        real = "float64"
        if data.is_single and 1e-6 < survey.weight / survey.rows < 1e6:
            real = real_for(mixture, data.n, True)
        few_and_wide = layout == "full" and data.d >= 32 and len(mixture.weights) <= 6
        if layout == mixture.layout and (layout == "tied" or few_and_wide):
            stats = _by_difference(data, mixture, real)
        if stats is None:
            kind = layout if layout == mixture.layout != "tied" else _free_kind(layout)
            stages = (responsibilities.normalise,)
            stats = _exact_stats(data, mixture.gaussians, stages, kind, real, mixture.weights)
            stats = stats if kind == layout else stats.narrowed(layout)
    if not math.isfinite(stats.log_likelihood):
        raise ValueError(OVERFLOW)
    return stats


def _free_kind(layout: str) -> str:
    return "full" if layout in ("full", "tied") else "diag"


def _hard_stats(
    data: Source, gaussians: Gaussians, label: Kernel, layout: str
) -> Stats:  # fmt: skip
    stages, tiny = (label, responsibilities.harden), np.zeros(len(gaussians.means))
    stats = _exact_stats(data, gaussians, stages, _free_kind(layout), "float64", tiny)
    if not np.isfinite(stats.scatters).all():
        raise ValueError(OVERFLOW)
    return stats.narrowed(layout)


def label_stats(data: Source, about: np.ndarray, layout: str) -> Stats:
    """Of the partition by the source's labels; `about` (K, d) is a guess at the means."""
    return _hard_stats(data, Gaussians(None, about), responsibilities.read_labels, layout)


def nearest(centres: np.ndarray, scales: np.ndarray | None = None) -> Gaussians:
    """Densities whose log2 is minus the squared distance, in `scales`, times a constant."""
    zeros = np.zeros(len(centres))
    if scales is None:
        return Gaussians("spherical", centres, np.ones((len(centres), 1)), zeros, False)
    return Gaussians("diag", centres, np.ones(centres.shape) / scales, zeros, False)


def nearest_stats(data: Source, gaussians: Gaussians, layout: str) -> Stats:
    """Of the partition that gives each row to its most likely component."""
    return _hard_stats(data, gaussians, responsibilities.classify, layout)


def _given_stats(
    draw: Callable[[Block], np.ndarray], about: np.ndarray, kind: str, block: Block
) -> Stats:
    stage, order = _MOMENTS[kind]
    stages, given = (responsibilities.read_responsibilities, stage), draw(block).ravel()
    return Stats._make(
        sweep(block.X, block.weights, Gaussians(None, about), stages, order, given=given)
    )


def given_stats(
    data: Source, draw: Callable[[Block], np.ndarray], about: np.ndarray, layout: str
) -> Stats:
    """Of the (rows, K) responsibilities that `draw` returns for each block."""
    kind = _free_kind(layout)
    rows = min(rows_for(row_work(about.shape, kind == "full")), max(64, (1 << 20) // len(about)))
    return data.reduce(partial(_given_stats, draw, about, kind), Stats.merge, rows).narrowed(layout)


def _first_row(block: Block) -> np.ndarray:
    return block.X[:1] if block.weights is None else block.X[np.flatnonzero(block.weights)[:1]]


def overall(data: Source, layout: str) -> Stats:
    """Of all rows as one component."""
    key = f"overall {layout}"
    if key not in data.memo:
        guess = np.concatenate(data.map(_first_row), dtype=float)[:1]
        data.memo[key] = nearest_stats(data, nearest(guess), layout)
    return data.memo[key]


def implied_stats(mixture: Mixture, weight: float) -> Stats:
    """Of rows of this total weight whose moments are exactly the mixture's."""
    counts, covariances = mixture.weights * weight, mixture.covariances
    scale = weight if mixture.layout == "tied" else per_component(counts, covariances)
    return Stats(0.0, False, counts, mixture.means, covariances * scale)
