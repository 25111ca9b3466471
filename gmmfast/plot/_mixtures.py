"""Pictures of a mixture over its data."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._em import predictions
from ._view import View

_PAIRED_COLUMNS = 6  # by default: more panels are too small to read


def _labelled(view: View, ax: Axes | None) -> Axes:
    if len(view.columns) > 2:
        raise ValueError(f"A picture shows one or two columns, not {len(view.columns)}. See pairs.")
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    names = [*(view.names[j] for j in view.columns), "density"]
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def components(
    model: Any,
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
    model : GaussianMixture or BayesianGaussianMixture, of gmmfast or scikit-learn
    X : array-like of shape (n_samples, n_features), default=None
        All of the model's columns. None draws the components alone.
    columns : one or two positions or feature names, default=the first two
    sample_weight : array-like of shape (n_samples,), default=None
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    ax = _labelled(view := View(model, X, sample_weight, columns, 2), ax)
    if len(view.columns) == 1:
        view.curves(ax, view.columns[0], True)
    else:
        view.ellipses(ax, view.columns)
    view.legend(ax, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def density(
    model: Any,
    X: Any = None,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Filled contours of the log density, under the points; for one column, the density's curve.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture, of gmmfast or scikit-learn
    X : array-like of shape (n_samples, n_features), default=None
    columns : one or two positions or feature names, default=the first two
    sample_weight : array-like of shape (n_samples,), default=None
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    ax = _labelled(view := View(model, X, sample_weight, columns, 2), ax)
    if len(view.columns) == 1:
        view.curves(ax, view.columns[0], False)
        return ax
    x, y = np.meshgrid(*view.grid(view.columns, 250).T)
    points, mixture = np.column_stack([x.ravel(), y.ravel()]), view.marginal(view.columns)
    logs = predictions.of_rows(points, mixture, predictions.DENSITIES).reshape(x.shape)
    filled = ax.contourf(x, y, logs, levels=np.arange(-8, 1) + np.ceil(logs.max()), cmap="Blues")
    ax.figure.colorbar(filled, ax=ax, label="log density")
    if view.rows:
        x, y = view.rows.X[:, view.columns].T
        alpha = float(np.clip(1500 / view.rows.n, 0.15, 0.8))
        ax.scatter(x, y, s=4, c="darkorange", linewidths=0, alpha=alpha)
        ax.set(xlim=(limits := view.limits(view.columns))[:, 0], ylim=limits[:, 1])
    return ax


def pairs(
    model: Any, X: Any = None, *, columns: Any = None, sample_weight: Any = None, axes: Any = None
) -> np.ndarray:
    """A grid of `components` pictures: each pair of columns, and each alone on the diagonal.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture, of gmmfast or scikit-learn
    X : array-like of shape (n_samples, n_features), default=None
    columns : positions or feature names, default=the first six
    sample_weight : array-like of shape (n_samples,), default=None
    axes : array-like of matplotlib.axes.Axes, of shape (m, m) for m columns, default=None

    Returns
    -------
    axes : ndarray of matplotlib.axes.Axes, of shape (m, m)
    """
    view = View(model, X, sample_weight, columns, _PAIRED_COLUMNS)
    m = len(view.columns)
    if axes is None:
        size = 1 + 1.9 * max(m, 2)
        _, axes = plt.subplots(m, m, figsize=(size, size), squeeze=False, layout="constrained")
    if (axes := np.asarray(axes)).shape != (m, m):
        raise ValueError(f"axes must have shape {(m, m)}, not {axes.shape}.")
    for (i, j), ax in np.ndenumerate(axes):
        if i == j:
            view.curves(ax, view.columns[i], True)
            ax.set_yticks([])
        else:
            view.ellipses(ax, view.columns[[j, i]], 0.5)
        ax.set_xlabel(view.names[view.columns[j]] if i == m - 1 else "")
        ax.set_ylabel(view.names[view.columns[i]] if j == 0 else "")
        ax.tick_params(labelbottom=i == m - 1, labelleft=j == 0, labelsize="small")
        ax.tick_params(labelright=i == 0 and j == m - 1)  # that row begins with a density
    view.legend(axes[0, 0].figure, loc="outside upper center", ncols=min(m + 1, 6), frameon=False)
    return axes
