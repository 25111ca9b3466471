"""Pictures of fitted mixtures. Needs matplotlib, which the ``plot`` extra installs.

Each function draws on the Axes that it is given, or on a new one, and returns it. Large data is
drawn from a sample. A model of more than two columns is drawn by its marginal on two of them.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from ._data import sampling
from ._em import predictions
from ._estimators import attributes
from ._estimators.base import MixtureEstimator
from ._estimators.inputs import as_source, column_positions
from ._estimators.selection import Selection
from ._model import queries
from ._model.mixture import Mixture

__all__ = ["components", "convergence", "density", "selection"]

_POINTS, _HISTOGRAM_ROWS = 10_000, 200_000
_NOISE_COLOUR = 0.6, 0.6, 0.6
_LEAST_WEIGHT = 1e-3  # times the largest: lighter components are not outlined


def _colours(count: int) -> np.ndarray:
    if count <= 20:
        palette = np.array(plt.get_cmap("tab20")(np.arange(20)))
        return np.concatenate([palette[::2], palette[1::2]])[:count, :3]
    return plt.get_cmap("turbo")(np.linspace(0.05, 0.95, count))[:, :3]


class _View:
    """One or two columns of a model and of a sample of its data, and the Axes for them."""

    def __init__(
        self, model: MixtureEstimator, X: Any, columns: Any, sample_weight: Any, ax: Axes | None
    ) -> None:
        check_is_fitted(model)
        whole = attributes.read(model)
        d = whole.means.shape[1]
        self.columns = column_positions(model, range(min(d, 2)) if columns is None else columns)
        if len(self.columns) > 2:
            raise ValueError(f"A picture shows one or two columns, not {len(self.columns)}.")
        self.is_line, self.rows = len(self.columns) == 1, None
        self.mixture: Mixture = queries.marginal(whole, self.columns)
        self.covariances = whole.layout.as_full(self.mixture.covariances, *self.mixture.means.shape)
        self.shown = np.flatnonzero(whole.weights > _LEAST_WEIGHT * whole.weights.max())
        if X is not None:
            data = as_source(model, X, sample_weight)
            self.rows = sampling.draw(data, _HISTOGRAM_ROWS if self.is_line else _POINTS, 0)
        self.ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(d)])
        self.ax.set_xlabel(names[self.columns[0]])
        self.ax.set_ylabel("density" if self.is_line else names[self.columns[1]])

    def grid(self, size: int) -> np.ndarray:
        """(size, columns): even steps over the data and the components."""
        means = self.mixture.means[self.shown]
        reach = 3.5 * np.sqrt(self.covariances[self.shown].diagonal(0, 1, 2))
        points = [means - reach, means + reach]
        if self.rows:
            points.append(self.rows.X[:, self.columns])
        everything = np.concatenate(points)
        return np.linspace(np.nanmin(everything, 0), np.nanmax(everything, 0), size)

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        return predictions.of_rows(points, self.mixture, predictions.DENSITIES)

    def curve(self) -> np.ndarray:
        """Draw the histogram and the mixture's density; return the curve's points."""
        if self.rows:
            values, weights = self.rows.X[:, self.columns[0]], self.rows.weights
            seen = ~np.isnan(values)
            distinct = np.unique(values[seen])
            bins: Any = int(np.clip(2 * self.rows.size ** (1 / 3), 10, 100))
            if 1 < len(distinct) <= 2 * bins:  # rounded or binned already: a bar for each value
                ends = 2 * distinct[[0, -1]] - distinct[[1, -2]]
                padded = np.concatenate([ends[:1], distinct, ends[1:]])
                is_even = np.diff(distinct).max() < 4.5 * np.diff(distinct).min()
                bins = (padded[1:] + padded[:-1]) / 2 if is_even else bins
            weights = None if weights is None else weights[seen]
            self.ax.hist(values[seen], bins, weights=weights, density=True, color="0.85")
        x = self.grid(1000)
        self.ax.plot(x[:, 0], np.exp(self.log_densities(x)), color="black", label="mixture")
        return x


def components(
    model: MixtureEstimator,
    X: Any = None,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Points coloured by their responsibilities, with each component's 1 and 2 sd ellipses.

    For one column: a histogram, with a curve for each weighted component and one for their sum.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture
    X : array-like of shape (n_samples, n_features), default=None
        All of the model's columns. None draws the components alone.
    columns : one or two positions or feature names, default=the first two
    sample_weight : array-like of shape (n_samples,), default=None
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    view = _View(model, X, columns, sample_weight, ax)
    mixture, colours = view.mixture, _colours(len(view.mixture.weights))
    if view.is_line:
        x = view.curve()
        joints = np.exp2(predictions.of_rows(x, mixture, predictions.JOINTS))
        for k in view.shown:
            view.ax.plot(x[:, 0], joints[:, k], "--", color=colours[k], label=f"component {k}")
        if len(view.shown) <= 10:
            view.ax.legend(frameon=False)
        return view.ax
    if rows := view.rows:
        resp = predictions.of_rows(rows.X, model._read(), predictions.PROBABILITIES)
        area = np.clip(4000 / rows.n, 3, 18)
        if rows.weights is not None:
            area = area * rows.weights / rows.weights.mean()
        blend = np.clip(resp @ np.r_[colours, [_NOISE_COLOUR]][: resp.shape[1]], 0, 1)
        x, y = rows.X[:, view.columns].T
        view.ax.scatter(x, y, s=area, c=blend, alpha=0.6, linewidths=0)
    for k in view.shown:
        variances, axes = np.linalg.eigh(view.covariances[k])
        angle = float(np.degrees(np.arctan2(axes[1, 0], axes[0, 0])))
        for sds, line in (1, 1.8), (2, 1.0):
            width, height = 2 * sds * np.sqrt(np.maximum(variances, 0))
            style: dict[str, Any] = {"fill": False, "color": 0.7 * colours[k], "linewidth": line}
            view.ax.add_patch(Ellipse(tuple(mixture.means[k]), width, height, angle=angle, **style))
    view.ax.autoscale_view()
    return view.ax


def density(
    model: MixtureEstimator,
    X: Any = None,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Filled contours of the log density, under the points; for one column, the density's curve.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture
    X : array-like of shape (n_samples, n_features), default=None
    columns : one or two positions or feature names, default=the first two
    sample_weight : array-like of shape (n_samples,), default=None
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    view = _View(model, X, columns, sample_weight, ax)
    if view.is_line:
        view.curve()
        return view.ax
    x, y = np.meshgrid(*view.grid(250).T)
    logs = view.log_densities(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    levels = np.arange(-8, 1) + np.ceil(logs.max())
    filled = view.ax.contourf(x, y, logs, levels=levels, cmap="Blues")
    view.ax.figure.colorbar(filled, ax=view.ax, label="log density")
    if view.rows:
        x, y = view.rows.X[:, view.columns].T
        view.ax.scatter(
            x,
            y,
            s=4,
            c="darkorange",
            linewidths=0,
            alpha=float(np.clip(1500 / view.rows.n, 0.15, 0.8)),
        )
    return view.ax


def convergence(model: MixtureEstimator, *, ax: Axes | None = None) -> Axes:
    """`lower_bounds_` by iteration. The automatic start's own search is not part of them.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    check_is_fitted(model)
    if not len(bounds := model.lower_bounds_):
        raise ValueError("This model has no iterations to draw: it was not fitted by EM.")
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.plot(np.arange(1, len(bounds) + 1), bounds, marker=".")
    ax.set(xlabel="iteration", ylabel=model._bound_name)
    ax.set_title("converged" if model.converged_ else "not converged")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def selection(result: Selection, *, ax: Axes | None = None) -> Axes:
    """The criterion by number of components: a curve for each model, and a star on the winner.

    Collapsed and failed cells are gaps.

    Parameters
    ----------
    result : Selection
        From `gmmfast.select`.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    curves: dict[str, list[tuple[int, float]]] = {}
    for row in result.table_:
        point = row["n_components"], row[result.criterion]
        curves.setdefault(row["covariance_type"], []).append(point)
    for i, (name, colour) in enumerate(zip(curves, _colours(len(curves)), strict=True)):
        points = np.transpose(sorted(curves[name]))
        ax.plot(*points, marker="osD^v"[i % 5], markersize=4, color=colour, label=name)
    best = result.table_[0]
    ax.scatter(best["n_components"], best[result.criterion], 200, "black", marker="*", zorder=3)
    ax.set(xlabel="components", ylabel=f"{result.criterion.upper()} (lower is better)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(ncols=2, fontsize="small", frameon=False)
    return ax
