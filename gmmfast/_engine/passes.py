"""``accumulate(rows, mixture) -> Stats``, and the passes that take responsibilities as given."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._kernels import gaps, moments, responsibilities
from .._kernels.jit import Kernel
from .._kernels.plan import row_work
from .._kernels.sweep import Gaussians, sweep
from .mixture import Mixture, as_full, diagonals, per_component
from .sources import Block, Source, rows_for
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
    if (stats.counts < moments.STARVED * expected).any():
        return True
    scatters = diagonals(stats.scatters)
    shifts = stats.counts[:, None] * outer(stats.means - about, scatters)
    least = moments.LEAST_KEPT_32 if real == "float32" else moments.LEAST_KEPT_64
    return bool((scatters < least * shifts).any())


def _exact_stats(
    data: Source, gaussians: Gaussians, stages: tuple[Kernel, ...], kind: str, real: str,
    weights: np.ndarray,
) -> Stats:  # fmt: skip
    """One pass; and a second, about the means it found and skipping nothing, if it lost digits."""
    about, survey = gaussians.means, data.survey
    rows = rows_for(row_work(about.shape, kind == "full" or gaussians.factors.ndim == 3))
    shares = weights if survey.weight == data.n else weights * (survey.weight / data.n)
    function = partial(_block_stats, gaussians, stages, kind, real, None, shares)
    stats = data.reduce(function, Stats.merge, rows)
    if real == "float32" and not math.isfinite(stats.log_likelihood + stats.scatters.sum()):
        return _exact_stats(data, gaussians, stages, kind, "float64", weights)
    if stats.doubtful and _lost_accuracy(stats, about, shares * data.n, real):
        shares = np.minimum(shares, stats.counts / data.n)
        again = "diag" if kind == "spherical" else kind  # the E step's distances will not serve
        function = partial(_block_stats, gaussians, stages, again, "float64", stats.means, shares)
        stats = data.reduce(function, Stats.merge, rows).narrowed(kind)
    return stats


def _gap_stats(gaussians: Gaussians, block: Block) -> Stats:
    return Stats._make(gaps.expected_sums(block.X, block.weights, gaussians))


def _pooled_stats(data: Source, mixture: Mixture, real: str) -> Stats | None:
    """For a tied model: within = total - between, and the total scatter is taken once a fit.

    None where that difference would lose too many digits. Clusters are then far apart, so that
    each row is kept by one component, and full moments cost little more.
    """
    least = moments.LEAST_KEPT_32 if real == "float32" else moments.LEAST_KEPT_64
    whole = overall(data, "full")
    total = diagonals(whole.scatters)
    reach = total / whole.counts[0] + np.square(mixture.means - whole.means).max(0)
    if least * (reach * mixture.precision_diagonals()).max() > 1:
        return None
    stages = (responsibilities.normalise,)
    stats = _exact_stats(data, mixture.gaussians, stages, "means", real, mixture.weights)
    offsets = (stats.means - whole.means) * np.sqrt(stats.counts)[:, None]
    within = whole.scatters - np.einsum("ki,kj->ij", offsets, offsets)
    return None if (diagonals(within) < least * total).any() else stats._replace(scatters=within)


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
        if layout == "tied" == mixture.layout:
            stats = _pooled_stats(data, mixture, real)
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
