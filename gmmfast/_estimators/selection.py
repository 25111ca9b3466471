"""`select`: choose the covariance model and the number of components in one call."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._data import ERRORS, LABELS, Block, Source, Summary, counted
from .._em import MODELS, TYPES, CovarianceModel, Problem, Query, predictions, regulariser
from .._em.predictions import CRITERIA
from .._em.separation import separation
from .._kernels import threads
from .._search.fit import check_enough
from .._search.grid import Choice, Grid, GridCell
from .._search.memory import check_memory
from .base import generator, number_or_none
from .gaussian import GaussianMixture
from .inputs.arguments import as_source
from .inputs.settings import OptionMaker, Prior, in_use
from .reports.progress import bar
from .storage.storable import Pickled
from .student import StudentMixture


class Table(list[dict[str, Any]]):
    """One dict for each cell, best first. ``pandas.DataFrame(table)`` takes it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        names = [name for name in self[0] if name != "mean_posteriors"] if self else []
        values = ([row[name] for name in names] for row in self)
        cells = [[f"{v:.2f}" if isinstance(v, float) else str(v) for v in row] for row in values]
        widths = [max(map(len, column)) for column in zip(names, *cells, strict=True)]
        return "\n".join(
            "  ".join([*map(str.rjust, line[:-1], widths), *line[-1:]]).rstrip()
            for line in [names, *cells]
        )


@dataclass(frozen=True, repr=False)
class Selection(Pickled):
    """What `select` returns.

    Attributes
    ----------
    best_ : GaussianMixture or StudentMixture
        The fitted winner.
    table_ : list of dict
        A row for each cell, best first: ``covariance_type``, ``n_components``, the criterion under
        its own name, ``log_likelihood`` (a sum), ``n_parameters``, ``entropy``,
        ``smallest_class``, ``mean_posteriors`` (see `MixtureSummary`), ``converged``, ``screened``
        and ``reason``. The criterion is NaN for a screened cell, which had only a short fit, and
        for one that cannot win, which has a reason.
    criterion : str
    at_edge_ : bool
        Whether the winner has the most components tried, or the fewest if that is not one.
    """

    best_: GaussianMixture
    table_: Table
    criterion: str
    at_edge_: bool

    def _from_plain(self, plain: dict[str, Any]) -> None:
        vars(self).update(plain, table_=Table(plain["table_"]))

    def __repr__(self) -> str:
        best, excluded = self.best_, sum(bool(row["reason"]) for row in self.table_)
        distinct: dict[Any, dict[str, Any]] = {}
        for row in self.table_:  # twin models share one fit
            if row["screened"] and math.isnan(row[self.criterion]):
                continue
            distinct.setdefault(
                (row["n_components"], row["n_parameters"], row["log_likelihood"]), row
            )
        collapsed = ", ".join(map(str, np.flatnonzero(best.collapsed_)))
        lines = [
            f"Best by {self.criterion.upper()} (lower is better): {best.covariance_type} with "
            f"{best.n_components} component{'s' * (best.n_components > 1)}",
            *[_EDGE.format(best.n_components)] * self.at_edge_,
            *[_COLLAPSED.format(collapsed)] * bool(collapsed),
            repr(Table([*distinct.values()][:5])),
            f"{len(self.table_)} cells in table_, of which {excluded} cannot win.",
        ]
        return "\n".join(lines)


_COLLAPSED = "Collapsed components: {}. The regulariser, not the data, sets their density."
_EDGE = "The winner, at n_components={}, is at the edge of the range: try a wider one."


def check_sizes(n_components: Any) -> list[int]:
    sizes = list(n_components) if isinstance(n_components, Iterable) else [n_components]
    if not sizes or not all(np.asarray(size).dtype.kind in "iu" and size >= 1 for size in sizes):
        raise ValueError(f"n_components must be positive integers, got {n_components!r}.")
    return sorted(set(map(int, sizes)))


def check_criterion(criterion: str) -> None:
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be 'bic', 'aic' or 'icl', got {criterion!r}.")


def checked_model(caller: str, **settings: Any) -> GaussianMixture:
    """Unfitted, for a function that ranks fits and so must iterate."""
    model = GaussianMixture(**settings)
    model._validate_params()
    if model.max_iter < 1:
        raise ValueError(f"{caller} needs max_iter of at least 1.")
    return model


def check_types(covariance_types: Any) -> list[str]:
    names = [covariance_types] if isinstance(covariance_types, str) else list(covariance_types)
    names = list(MODELS) if names == ["all"] else list(dict.fromkeys(names))
    if not names or not set(names) <= set(TYPES):
        raise ValueError(f"covariance_types must be 'all' or among {list(TYPES)}, got {names}.")
    return names


def _highest_label(block: Block) -> int:
    return int(block.extras[LABELS].max())


def _problems(
    template: GaussianMixture, summary: Summary, models: list[CovarianceModel]
) -> Callable[[CovarianceModel, int], Problem]:
    """Return the function that gives each cell's problem, under the template's settings."""
    data, options = summary.source, OptionMaker(template, summary)
    highest = max(data.map(_highest_label)) if LABELS in data.extras else -1
    plain = {}
    for model in models:
        floor = regulariser.choose(number_or_none(template.reg_covar), summary, model.layout)
        plain[model] = Problem.of(summary, replace(template._objective(floor), covariance=model))

    def problem_for(model: CovarianceModel, size: int) -> Problem:
        if size <= highest:
            raise ValueError(f"labels name component {highest}.")
        if chosen := options.make(model, size):
            return Problem.of(summary, replace(plain[model].objective, options=chosen))
        return plain[model]

    return problem_for


def _separation(data: Source, cell: GridCell) -> dict[str, Any]:
    if cell.fit is None or cell.is_screened:
        return {"entropy": math.nan, "smallest_class": math.nan, "mean_posteriors": ()}
    found = separation(data, Query(cell.fit.mixture, predictions.PROBABILITIES))
    return {
        "entropy": found.entropy,
        "smallest_class": float(found.shares.min()),
        "mean_posteriors": tuple(found.mean_posteriors.tolist()),
    }


def _choose(
    best: GaussianMixture, given: Source, sizes: list[int], names: list[str], criterion: str
) -> Table:
    """Fit every cell with the settings of `best`, which then becomes the winner."""
    with threads.limit(best.n_jobs):
        best._check_gaps(data := counted(given))
        models = list(dict.fromkeys(TYPES[name] for name in names))
        for model in models:
            check_memory(model.layout, min(sizes[-1], data.n), data.d)
        check_enough(data, sizes[0])
        summary = Summary(data)
        has_options = bool(data.extras) or any(in_use(best).values())
        problem_for = _problems(best, summary, models)
        choice = Choice(models, sizes, criterion, best.max_iter, problem_for, has_options)
        grid = Grid(summary, choice, generator(best.random_state))
        with ExitStack() as stack:
            report: Callable[[int], Any] = int
            if best.progress:
                shown = bar(total=len(models) * len(sizes), desc="select", unit=" cells")
                report = stack.enter_context(shown).update
            cells = grid.fit(report)
        twins = {id(cell.fit): cell for cell in cells.values()}  # equivalent models share a fit
        separations = {fit: _separation(data, cell) for fit, cell in twins.items()}
        table = Table(
            {
                "covariance_type": name,
                "n_components": size,
                criterion: math.nan if cell.reason or cell.is_screened else cell.value,
                "log_likelihood": math.nan if cell.is_screened else cell.log_likelihood,
                "n_parameters": grid.n_parameters(model, size),
                **separations[id(cell.fit)],
                "converged": bool(cell.fit and cell.fit.converged and not cell.is_screened),
                "screened": cell.is_screened,
                "reason": cell.reason,
            }
            for (model, size), cell in cells.items()
            for name in names
            if TYPES[name] == model
        )
        (model, size), winner = next(iter(cells.items()))
        if winner.reason or winner.fit is None:
            raise ValueError(f"No model can be chosen, as every cell is excluded:\n{table!r}")
        best.set_params(n_components=size, covariance_type=table[0]["covariance_type"])
        best._store_fit(winner.fit, problem_for(model, size).objective, given)
    return table


def _of_family(family: str, model: GaussianMixture) -> Any:
    if family != "student":
        raise ValueError(f"family must be 'gaussian' or 'student', got {family!r}.")
    if used := [name for name, is_used in in_use(model).items() if is_used]:
        raise ValueError(f"StudentMixture does not support {', '.join(used)}.")
    names = StudentMixture._get_param_names()
    return StudentMixture(**{k: v for k, v in model.get_params().items() if k in names})


def select(
    X: Any,
    n_components: int | Iterable[int] = range(1, 10),
    covariance_types: str | Iterable[str] = "all",
    criterion: str = "bic",
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    reg_covar: float | str = "auto",
    max_iter: int = 1000,
    n_jobs: int | None = None,
    progress: bool = False,
    noise: float | str | None = None,
    prior: Prior | str | None = None,
    fixed: Mapping[str, Any] | None = None,
    labels: Any = None,
    error_covariances: Any = None,
    family: str = "gaussian",
) -> Selection:
    """Fit every covariance model at every number of components, and choose by a criterion.

    Where the whole grid takes seconds, every cell is fitted to convergence. Elsewhere the leading
    cells are, and the rest are only screened.

    Warns if the winner has not converged, or is at the edge of the range.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Anything that `GaussianMixture.fit` takes.
    n_components : int or iterable of int, default=range(1, 10)
    covariance_types : "all", str or iterable of str, default="all"
        "all" is the 14 models from EII to VVV.
    criterion : {"bic", "aic", "icl"}, default="bic"
    random_state : int, RandomState or None, default=None
    sample_weight : array-like of shape (n_samples,), default=None
        Counts.
    reg_covar, max_iter, n_jobs, progress
        As for `GaussianMixture`.
    noise, prior, fixed, labels, error_covariances
        As for `GaussianMixture` and its `fit`. With any of them, every cell gets a whole fit.
    family : {"gaussian", "student"}, default="gaussian"
        "student" chooses among the models of `StudentMixture`.

    Returns
    -------
    selection : Selection
        With the fitted winner in ``best_`` and every cell in ``table_``.
    """
    sizes, names = check_sizes(n_components), check_types(covariance_types)
    check_criterion(criterion)
    best = checked_model(
        "select",
        n_components=sizes[-1],
        reg_covar=reg_covar,
        max_iter=max_iter,
        random_state=random_state,
        n_jobs=n_jobs,
        progress=progress,
        noise=noise,
        prior=prior,
        fixed=fixed,
    )
    if family != "gaussian":
        best = _of_family(family, best)
    extras = {LABELS: labels, ERRORS: error_covariances}
    given = as_source(best, X, sample_weight, extras, reset=True, min_rows=2)
    table = _choose(best, given, sizes, names, criterion)
    size = best.n_components
    if not best.converged_:
        warnings.warn(
            f"The winner did not converge in max_iter={max_iter} iterations, so another cell may "
            "be better. Increase max_iter.",
            ConvergenceWarning,
            stacklevel=2,
        )
    at_edge = len(sizes) > 1 and (size == sizes[-1] or size == sizes[0] > 1)
    if at_edge:
        warnings.warn(_EDGE.format(size), stacklevel=2)
    return Selection(best, table, criterion, at_edge)
