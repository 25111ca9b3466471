"""`fit` for both estimators: settings in, the engine's fit, attributes out."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._engine import em, fitting
from .._engine.data.sources import Source, counted
from .._engine.predictions import refuse_gaps
from .._engine.starts import search
from .._engine.updates import regulariser
from .._engine.updates.covariance import TYPES
from .._engine.updates.likelihood import Likelihood
from .._kernels import threads

if TYPE_CHECKING:
    from .base import MixtureEstimator


@contextmanager
def transaction(model: "MixtureEstimator") -> Iterator[None]:
    """Check the settings and apply `n_jobs`; on any failure, leave the model as it was."""
    model._validate_params()
    before = dict(vars(model))
    try:
        with threads.limit(model.n_jobs):
            yield
    except BaseException:
        model.__dict__.clear()
        model.__dict__.update(before)
        raise


def check_data(model: "MixtureEstimator", data: Source) -> None:
    """What any rows to learn from must satisfy."""
    fitting.check_memory(TYPES[model.covariance_type].layout, model.n_components, data.d)
    if data.survey.has_gaps and model._refuses_gaps:
        refuse_gaps(model._refuses_gaps)


def check_enough(model: "MixtureEstimator", data: Source) -> None:
    """What the rows of a whole fit must satisfy besides."""
    if data.size < 2:
        raise ValueError("Found 1 sample with positive weight, while a minimum of 2 is required.")
    if data.size < model.n_components:
        raise ValueError(
            "Expected n_samples >= n_components but got "
            f"n_components = {model.n_components}, n_samples = {data.survey.rows}"
        )
    fitting.check_observed(data)


def objective_for(model: "MixtureEstimator", data: Source) -> Likelihood:
    layout = TYPES[model.covariance_type].layout
    chosen = regulariser.choose(model.reg_covar, data, layout)
    model._set_priors(data)
    return model._objective(chosen)


@contextmanager
def _reporter(model: "MixtureEstimator") -> Iterator[em.Report | None]:
    """Feeds `verbose` and `progress`."""
    if not model.progress:
        yield (
            (lambda n, _, change: model._print_verbose_msg_iter_end(n, change))
            if model.verbose
            else None
        )
        return
    from tqdm.auto import tqdm

    with tqdm(desc="EM", unit=" iterations") as bar:

        def report(iteration: int, bound: float, change: float) -> None:
            model._print_verbose_msg_iter_end(iteration, change)
            bar.set_postfix({model._bound_name: f"{bound:.6f}"}, refresh=False)
            bar.update()

        yield report


def best_fit(
    model: "MixtureEstimator", data: Source, objective: Likelihood, start: fitting.Start,
    random_state: Any, is_warm: bool = False,
) -> em.Fit:  # fmt: skip
    """The best of `n_init` fits, or the continuation of the model's own."""
    random, best = check_random_state(random_state), None
    stops_early = not isinstance(model.tol, str) or model.max_iter < search.SETTLING_STEPS
    with _reporter(model) as report:
        for attempt in range(1 if is_warm or start.method == "labels" else model.n_init):
            model._print_verbose_msg_init_beg(attempt)
            if is_warm:
                mixture, stats, last = model._continued(data.d), None, float(model.lower_bound_)
            else:
                mixture, stats = fitting.begin(
                    data, objective, model.n_components, start, random, stops_early
                )
                last = -math.inf
            fit = fitting.converge(
                data, objective, mixture, model.tol, model.max_iter, report, last
            )
            if model.max_iter:
                model._print_verbose_msg_init_end(fit.bound, fit.converged)
            else:
                fit = fit._replace(stats=stats)
            if best is None or not model.max_iter or _is_better(fit, best, data, objective, start):
                best = fit
    assert best is not None
    return best


def _is_better(
    fit: em.Fit, best: em.Fit, data: Source, objective: Likelihood, start: fitting.Start
) -> bool:
    """With scikit-learn's start and regulariser, restarts are compared as it compares them."""
    if start.method == "auto" or objective.regulariser.is_automatic:
        return fitting.is_better(fit, best, data, objective)
    return fit.bound > best.bound + 1e-14 * abs(best.bound)  # rounding does not break a tie


def store(
    model: "MixtureEstimator", fit: em.Fit, objective: Likelihood, data: Source, dtype: Any = None
) -> None:
    """Set every fitted attribute."""
    model._write(fit.mixture, dtype or (np.float32 if data.is_single else np.float64))
    model.__dict__.update(
        converged_=bool(fit.converged),
        n_iter_=len(fit.bounds),
        lower_bound_=fit.bound,
        lower_bounds_=fit.bounds,
        collapsed_=fit.collapsed(objective),
        n_samples_seen_=data.survey.weight,
        _typical_weight=data.survey.typical,
        _regulariser=objective.regulariser,
        _stream=None,
    )


def fit(model: "MixtureEstimator", given: Source, has_labels: bool) -> None:
    check_data(model, given)
    data = counted(given)
    check_enough(model, data)
    start = model._start(data.d, has_labels)
    objective = objective_for(model, data)
    is_warm = model.warm_start and hasattr(model, "converged_") and not has_labels
    best = best_fit(model, data, objective, start, model.random_state, is_warm)
    if not best.converged and model.max_iter > 0:
        warnings.warn(
            "Best performing initialization did not converge. Try different init parameters, "
            "or increase max_iter, tol, or check for degenerate data.",
            ConvergenceWarning,
            stacklevel=3,
        )
    store(model, best, objective, given)
