"""Pictures of how a model was fitted and chosen."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._em import MODELS, TYPES
from .._estimators.selection import Selection
from ._colours import palette
from ._view import own


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """`lower_bounds_` by iteration. The automatic start's own search is not part of them.

    Parameters
    ----------
    model : GaussianMixture or BayesianGaussianMixture, of gmmfast or scikit-learn
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model = own(model)
    if not len(bounds := getattr(model, "lower_bounds_", [])):
        raise ValueError("This model has no iterations to draw: it has no lower_bounds_.")
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.plot(np.arange(1, len(bounds) + 1), bounds, marker=".")
    ax.set(xlabel="iteration", ylabel=model._bound_name)
    ax.set_title("converged" if model.converged_ else "not converged")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def selection(result: Selection, *, ax: Axes | None = None) -> Axes:
    """The criterion by number of components: a curve for each model, and a star on the winner.

    Cells that cannot win are gaps. A model that is far worse than the others runs off the top.

    Parameters
    ----------
    result : Selection
        From `gmmfast.select`.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    if not isinstance(result, Selection):
        raise TypeError(f"Expected the result of gmmfast.select, got {type(result).__name__}.")
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    curves: dict[str, list[tuple[int, float]]] = {}
    for row in result.table_:
        point = row["n_components"], row[result.criterion]
        curves.setdefault(row["covariance_type"], []).append(point)
    colours, leads = palette(len(MODELS)), {}
    for name in sorted(curves, key=lambda name: list(MODELS).index(TYPES[name].name)):
        i = list(MODELS).index(TYPES[name].name)
        sizes, values = np.transpose(sorted(curves[name]))
        ax.plot(
            sizes, values, marker="osD^v"[i % 5], markersize=4, color=colours[-1 - i], label=name
        )
        if not np.isnan(values).all():
            leads[name] = values[~np.isnan(values)]
    best = result.table_[0]
    low, high = best[result.criterion], max(values.max() for values in leads.values())
    # Room for the winner's own curve, and for the best cells of the better half of the models.
    ranked = sorted(leads.values(), key=np.min)
    reach = max(np.median(ranked[0]), ranked[(len(ranked) - 1) // 2].min()) - low
    if 0 < 3 * reach < high - low:
        ax.set_ylim(low - 0.15 * reach, low + 3 * reach)
    if above := [name for name, values in leads.items() if values.min() > ax.get_ylim()[1]]:
        ax.set_title(f"off the top: {', '.join(above)}", loc="right", fontsize="small")
    ax.scatter(best["n_components"], low, 200, "black", marker="*", zorder=3)
    ax.set(xlabel="components", ylabel=f"{result.criterion.upper()} (lower is better)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
