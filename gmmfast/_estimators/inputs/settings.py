"""The settings `noise`, `prior` and `fixed`: checked, and completed from the rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from ..._data import ERRORS, Summary, sampling
from ..._data.sources import bare
from ..._em import TYPES, CovarianceModel, ModelOptions, Problem, defaults, passes
from ..._em.objective import obeys
from ..._em.options import Conjugate, Fixed
from ..._model import Layout, Mixture, Stats
from ..._search import fit, validation
from ..._search.fit_settings import Settings
from . import parameters
from .frames import check_order


class Prior(NamedTuple):
    """A conjugate prior on each component's mean and covariance. None takes mclust's default.

    Parameters
    ----------
    mean : float or array-like of shape (n_features,), default=None
        What the means are drawn towards. None is the mean of X.
    shrinkage : float, default=None
        How many rows that mean is worth. None is 0.01.
    dof : float, default=None
        The degrees of freedom of the inverse Wishart, or of the inverse gamma for a diagonal or
        spherical model. None is n_features + 2.
    scale : float or array-like, default=None
        Its scale, shaped as one component's covariance; a number multiplies the identity. None is
        the covariance of X over n_components ** (2 / n_features), as far as the model has one;
        times ``dof - n_features - 1`` if that is over one, so that `dof` sets only the strength.
    """

    mean: Any = None
    shrinkage: float | None = None
    dof: float | None = None
    scale: Any = None


CONSTRAINTS = {
    "noise": [StrOptions({"uniform"}), Interval(Real, 0, None, closed="neither"), None],
    "prior": [StrOptions({"default"}), Prior, None],
    "fixed": [Mapping, None],
}
_NO_WIDTH = 1e-12  # of a column's variance
FIXABLE = Fixed._fields[:3]


def _vector(value: Any, d: int, name: str) -> np.ndarray:
    return parameters.array(np.full(d, value) if np.ndim(value) == 0 else value, (d,), name)


def _matrix(value: Any, layout: Layout, d: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """One component's, and its factor, each with a first axis of one."""
    if np.ndim(value) == 0:
        value = value * layout.identity(d)
    shape = layout.own.public_shape(1, d)
    return parameters.matrices(
        parameters.array(value, shape[1:], name)[None], layout.own, (1, d), name
    )


def _fixed_matrix(
    value: Any, layout: Layout, d: int, least: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    try:
        return _matrix(value, layout, d, "fixed covariances")
    except ValueError:
        if least is None or np.shape(value) not in ((), layout.identity(d).shape):
            raise
    value = value * layout.identity(d) if np.ndim(value) == 0 else value
    least = least.min() if layout.is_round else least
    return _matrix(value + least * layout.identity(d), layout, d, "fixed covariances")


def _number(value: Any, least: float, name: str) -> float:
    if not (isinstance(value, Real) and least < float(value) < math.inf):
        raise ValueError(f"The prior's {name} must be a number above {least:g}, not {value!r}.")
    return float(value)


def _conjugate(prior: Prior, whole: Stats, layout: Layout, size: int) -> Conjugate:
    found, d = defaults.conjugate(whole, layout, size), whole.means.shape[1]
    mean, shrinkage, dof, scale = prior
    dof = found.dof if dof is None else _number(dof, d - 1 if layout.is_square else 0, "dof")
    return Conjugate(
        found.mean if mean is None else _vector(mean, d, "prior mean"),
        found.shrinkage if shrinkage is None else _number(shrinkage, 0, "shrinkage"),
        dof,
        found.scale * max(dof - d - 1, 1)
        if scale is None
        else _matrix(scale, layout, d, "prior scale")[0],
    )


def _by_component(
    given: Mapping[str, Any], name: str, shape: tuple[int, ...], layout: Layout
) -> Mapping[int, Any]:
    """From a mapping, a whole array, or one value for all."""
    (size, d) = shape
    values = given.get(name, {})
    ndim = {"weights": 0, "means": 1, "covariances": len(layout.own.public_shape(1, d)) - 1}[name]
    if isinstance(values, Mapping):
        if wrong := [k for k in values if not (isinstance(k, Integral) and 0 <= int(k) < size)]:
            raise ValueError(
                f"fixed {name} names component {wrong[0]!r}, but they are 0 to {size - 1}."
            )
        return values
    are_numbers = np.ndim(values) == 1 and len(values) == size and (d == 1 or ndim == 2)
    if np.ndim(values) <= ndim and not are_numbers:
        return dict.fromkeys(range(size), values)
    if len(values) != size:
        raise ValueError(f"fixed {name} has {len(values)} entries, for {size} components.")
    return dict(enumerate(np.asarray(values)))


def _check_weights(weights: np.ndarray, has_noise: bool) -> None:
    total = np.nansum(weights)
    is_whole = not (has_noise or np.isnan(weights).any())
    if (weights <= 0).any() or not (abs(total - 1) < 1e-6 if is_whole else total < 1 - 1e-9):
        wanted = (
            "one"
            if is_whole
            else "less than one, leaving some for " + ("noise" if has_noise else "the rest")
        )
        raise ValueError(
            f"fixed weights must be positive and sum to {wanted}; they sum to {total:g}. "
            "For equal weights, give 'equal'."
        )
    weights /= total if is_whole else 1


def fixed_values(
    given: Mapping[str, Any],
    model: CovarianceModel,
    shape: tuple[int, ...],
    has_noise: bool,
    least: np.ndarray | None = None,
) -> Fixed:
    """For means of this shape. A covariance may have no width, if it can get `least` (d,)."""
    if unknown := [name for name in given if name not in FIXABLE]:
        raise ValueError(f"fixed takes {', '.join(map(repr, FIXABLE))}, not {unknown[0]!r}.")
    (size, d) = shape
    layout = model.layout
    fixed, weights = Fixed.none(layout, size, d), given.get("weights", {})
    if is_equal := isinstance(weights, str):
        if weights != "equal":
            raise ValueError(f"fixed weights must be numbers or 'equal', not {weights!r}.")
    else:
        for k, value in _by_component(given, "weights", shape, layout).items():
            fixed.weights[k] = parameters.array(value, (), "fixed weights")
        _check_weights(fixed.weights, has_noise)
    for k, value in _by_component(given, "means", shape, layout).items():
        fixed.means[k] = _vector(value, d, "fixed means")
    covariances = _by_component(given, "covariances", shape, layout)
    if model.unconstrained != model and 0 < len(covariances) < size:
        raise ValueError(
            f"The covariances of a {model.name} model share parts, so fixed covariances must be "
            f"given for every component. covariance_type={layout.own.name!r} can fix some."
        )
    matrices = {k: _fixed_matrix(value, layout, d, least) for k, value in covariances.items()}
    for k, (matrix, factor) in matrices.items():
        fixed.covariances[k % len(fixed.factors)] = matrix
        fixed.factors[k % len(fixed.factors)] = factor
    if len(matrices) == size:
        whole = Mixture.build(layout, np.ones(size), np.zeros(shape), fixed.covariances)
        is_tied = all(np.array_equal(matrix, fixed.covariances) for matrix, _ in matrices.values())
        if not (is_tied if layout.is_shared else obeys(whole, model)):
            raise ValueError(f"fixed covariances do not obey the constraints of {model.name}.")
    return fixed._replace(has_equal_weights=is_equal)


def renumbered(given: Mapping[str, Any], mixture: Mixture, order: np.ndarray) -> dict[str, Any]:
    """The setting `fixed`, once the components are taken in this order."""
    shape = mixture.means.shape
    places = np.argsort(order).tolist()
    result = dict(given)
    for name, values in given.items():
        if not isinstance(values, str):
            own = _by_component(given, name, shape, mixture.layout)
            result[name] = {places[k]: value for k, value in own.items()}
    return result


class OptionMaker:
    """An estimator's, for some rows."""

    def __init__(self, model: Any, summary: Summary) -> None:
        self.noise = model.noise
        self.prior = model.prior
        self.fixed = model.fixed
        self.summary = summary
        density = None if self.noise == "uniform" else self.noise
        self._box = cache(partial(defaults.box, summary, density))

    def _whole(self, layout: Layout, size: int) -> Stats:
        """The rows as one component; without the clutter, which would set a prior's scale."""
        summary = self.summary.informative
        if not (self.noise or summary.source.survey.has_gaps):
            return passes.overall(summary.source, layout)
        # In order, so that weights and repeats give one answer.
        rows = validation.distinct(sampling.draw(bare(summary.source), validation.MOST_ROWS, 0))
        problem = Problem.default(Summary(rows), TYPES[layout.name])
        if self.noise:
            options = ModelOptions(size, self._box(layout.is_square))
            problem = Problem.of(problem.summary, replace(problem.objective, options=options))
        settings = Settings(size if self.noise else 1)
        stats = fit.fit(problem, settings, np.random.RandomState(0)).stats
        return (
            stats.pooled() if stats.counts.sum() > 2 else passes.overall(summary.complete, layout)
        )

    def make(self, model: CovarianceModel, size: int) -> ModelOptions | None:
        if not (self.noise or self.prior or self.fixed):
            return None
        if self.noise is True:
            raise ValueError("noise must be 'uniform' or a density, not True.")
        data = self.summary.source
        layout = model.layout
        prior = None
        fixed = None
        if self.fixed:
            means = self.fixed.get("means")
            for values in means.values() if isinstance(means, Mapping) else [means]:
                check_order(values, data.names, "fixed means")
            # Behind measurement errors, even a point has a density.
            least = _NO_WIDTH * self.summary.columns.units**2 if ERRORS in data.extras else None
            fixed = fixed_values(self.fixed, model, (size, data.d), bool(self.noise), least)
        if self.prior:
            given = Prior() if isinstance(self.prior, str) else self.prior
            check_order(given.mean, data.names, "The prior's mean")
            check_order(given.scale, data.names, "The prior's scale")
            prior = _conjugate(given, self._whole(layout.by_column, size), layout, size)
        return ModelOptions(size, self._box(layout.is_square) if self.noise else None, prior, fixed)


def in_use(model: Any) -> dict[str, bool]:
    return {name: bool(getattr(model, name)) for name in CONSTRAINTS}
