"""A model and a sample of its rows, drawn on any one or two of their columns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse
from sklearn.utils.validation import check_is_fitted

from .._data import sampling
from .._data.lazy import lazy
from .._em import predictions
from .._estimators.base import MixtureEstimator
from .._estimators.bayesian import BayesianGaussianMixture
from .._estimators.gaussian import GaussianMixture
from .._estimators.inputs.arguments import as_source, column_names, column_positions
from .._estimators.storage import attributes
from .._model import Mixture, queries
from . import _colours

_POINTS, _HISTOGRAM_ROWS = 10_000, 200_000
_MOST_LABELS = 18
_OUTER, _FAR = 0.01, 2  # a share of the rows at each end; and times the range of the rest


def own(model: Any) -> MixtureEstimator:
    """A fitted model of ours, or a copy of scikit-learn's."""
    check_is_fitted(model)
    if isinstance(model, MixtureEstimator):
        return model
    is_bayesian = hasattr(model, "weight_concentration_")
    return (BayesianGaussianMixture if is_bayesian else GaussianMixture).from_sklearn(model)


def _bins(values: np.ndarray, size: float) -> Any:
    """Values that are rounded or binned already get a bar each."""
    distinct, count = np.unique(values), int(np.clip(2 * size ** (1 / 3), 10, 100))
    if len(distinct) == 1:
        return distinct + np.array([-1, 1]) * max(0.5, 1e-9 * abs(distinct[0]))
    if not 0 < len(distinct) <= 2 * count:
        return count
    ends = 2 * distinct[[0, -1]] - distinct[[1, -2]]
    padded = np.concatenate([ends[:1], distinct, ends[1:]])
    is_even = np.diff(distinct).max() < 4.5 * np.diff(distinct).min()
    return (padded[1:] + padded[:-1]) / 2 if is_even else count


class View:
    def __init__(self, model: Any, X: Any, sample_weight: Any, columns: Any, default: int) -> None:
        """Without `columns`, it takes the first few."""
        self.model = model = own(model)
        self.whole = attributes.read(model)
        self.names = [name.replace("$", r"\$") for name in column_names(model)]  # no formulas
        weights, first = self.whole.weights, range(min(len(self.names), default))
        self.columns = np.array(first) if columns is None else column_positions(model, columns)
        self.shown = np.flatnonzero(model._in_use())
        self.colours = _colours.palette(len(weights))
        self.rows = None
        self.collapsed = np.array(getattr(model, "collapsed_", 0 * weights), bool)
        if X is not None:
            most = _HISTOGRAM_ROWS if len(self.columns) == 1 else _POINTS
            self.rows = sampling.draw(as_source(model, X, sample_weight), most, 0)

    def label(self, k: np.integer) -> str:
        return f"component {k}" + " (collapsed)" * bool(self.collapsed[k])

    def legend(self, owner: Any, **place: Any) -> None:
        """On an Axes or a figure."""
        entries = [(self.label(k), self.colours[k]) for k in self.shown]
        entries += [("noise", _colours.NOISE)] * bool(self.whole.noise)
        if 1 < len(entries) <= _MOST_LABELS:
            handles = [Line2D([], [], color=colour, label=name, lw=3) for name, colour in entries]
            owner.legend(
                handles=handles, fontsize="small", **{"ncols": 1 + len(entries) // 10} | place
            )

    def limits(self, columns: np.ndarray) -> np.ndarray:
        """(2, columns): over the components and the rows, but for a few far-off ones."""
        means, sds = (
            a[self.shown][:, columns] for a in (self.whole.means, self.whole.deviations())
        )
        points = np.concatenate([means - 3.5 * sds, means + 3.5 * sds])
        if not self.rows:
            return np.array([points.min(0), points.max(0)])
        X = self.rows.X[:, columns]
        low, high = np.nanquantile(
            np.r_[X, np.median(means, 0)[None]], [_OUTER, 1 - _OUTER], 0, method="nearest"
        )
        reach = np.where(high > low, _FAR * (high - low), np.inf)
        points = np.r_[points, X]
        points[(points < low - reach) | (points > high + reach)] = np.nan
        return np.array([np.nanmin(points, 0), np.nanmax(points, 0)])

    def grid(self, columns: np.ndarray, size: int) -> np.ndarray:
        """(size, columns): even steps within the limits."""
        low, high = self.limits(columns)
        return np.linspace(low, high, size)

    def frame(self, ax: Axes, columns: np.ndarray) -> None:
        limits = self.limits(columns)
        limits += np.outer([-0.03, 0.03], np.ptp(limits, axis=0))
        ax.set(**dict(zip(("xlim", "ylim"), limits.T, strict=False)))

    def marginal(self, columns: np.ndarray) -> Mixture:
        return queries.marginal(self.whole, columns)

    def curves(self, ax: Axes, column: int, with_parts: bool) -> None:
        """The histogram and the density, with or without each component's part of it."""
        if rows := self.rows:
            (low,), (high,) = self.limits(np.array([column]))
            is_seen = (rows.X[:, column] >= low) & (rows.X[:, column] <= high)
            values, weights = rows.X[is_seen, column], rows.whole.counts()[is_seen]
            ax.hist(values, _bins(values, rows.size), weights=weights, density=True, color="0.85")
        mixture, even = self.marginal(np.array([column])), self.grid(np.array([column]), 1000)[:, 0]
        means, sds = mixture.means[self.shown], mixture.deviations()[self.shown]
        is_narrow = sds[:, 0] < np.ptp(even) / 300  # the even steps could miss its peak
        close = means[is_narrow] + sds[is_narrow] * np.linspace(-5, 5, 41)
        x = np.unique(np.append(even, close))[:, None]
        joints = np.exp2(predictions.of_rows(x, mixture, predictions.JOINTS))
        ax.plot(x[:, 0], joints.sum(1), color="black", label="mixture")
        for k in self.shown if with_parts else []:
            ax.plot(x[:, 0], joints[:, k], "--", color=self.colours[k], label=self.label(k))
        self.frame(ax, np.array([column]))
        # A spike runs off the top, so that it does not flatten the rest.
        is_flat = sds[:, 0] < np.ptp(even) / 30
        others = self.shown[~(is_narrow | (self.collapsed[self.shown] & is_flat))]
        if len(others) and (top := 1.5 * joints[:, others].sum(1).max()) < joints.sum(1).max():
            ax.set_ylim(0, top)

    @lazy
    def _blend(self) -> np.ndarray:
        """Each row's colour, by its responsibilities."""
        assert self.rows
        shares = predictions.of_rows(self.rows.X, self.model._read(), predictions.PROBABILITIES)
        return np.clip(shares @ np.r_[self.colours, [_colours.NOISE]][: shares.shape[1]], 0, 1)

    def ellipses(self, ax: Axes, columns: np.ndarray, scale: float = 1.0) -> None:
        """With the points, whose areas `scale` multiplies."""
        if rows := self.rows:
            area = scale * np.clip(4000 / rows.n, 3, 18)
            area = area if rows.weights is None else area * rows.weights / rows.weights.mean()
            x, y = rows.X[:, columns].T
            ax.scatter(x, y, s=area, c=self._blend, alpha=0.6, linewidths=0)
        mixture = self.marginal(columns)
        covariances = mixture.layout.as_full(mixture.covariances, *mixture.means.shape)
        for k in self.shown:
            # Jacobi's rotation, which keeps its digits whatever the two columns' scales.
            (a, c), (_, b) = covariances[k]
            turn = np.arctan2(2 * c * np.copysign(1, a - b), abs(a - b)) / 2
            angle, variances = np.degrees(turn), [a + c * np.tan(turn), b - c * np.tan(turn)]
            for sds, line in (1, 1.8), (2, 1.0):
                width, height = 2 * sds * np.sqrt(np.maximum(variances, 0))
                style: dict[str, Any] = {"color": 0.7 * self.colours[k], "lw": line * scale**0.5}
                centre = tuple(mixture.means[k])
                ax.add_patch(Ellipse(centre, width, height, angle=angle, fill=False, **style))
        self.frame(ax, columns)
