"""`partial_fit` for both estimators: a warm-up on the first rows, then online EM."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_random_state

from .._engine import em, online
from .._engine.data.sources import Rows, Source, counted, row_weight
from .._engine.fitting import check_observed
from .._engine.passes import accumulate, implied_stats
from .._engine.updates import regulariser
from .._engine.updates.covariance import TYPES
from . import attributes, fitting

if TYPE_CHECKING:
    from .base import MixtureEstimator


def stamp(model: "MixtureEstimator") -> Any:
    """Changes when the user edits a parameter, which outdates the stream's statistics."""
    return attributes.look(model).prints


def current_stream(model: "MixtureEstimator") -> online.Stream | None:
    stream = getattr(model, "_stream", None)
    return stream if stream and model._stream_stamp == stamp(model) else None


def _warm_up_rows(model: "MixtureEstimator", d: int) -> int:
    count = TYPES[model.covariance_type].n_parameters(model.n_components, d)
    return online.warm_up_rows(count, model.n_components, d)


def _resumed(model: "MixtureEstimator", batch: Source) -> online.Stream:
    """A stream that goes on from the attributes. A model made by hand counts as one warm-up."""
    mixture, chosen = attributes.read(model), getattr(model, "_regulariser", None)
    if chosen is None:
        chosen = regulariser.choose(model.reg_covar, batch, mixture.layout)
        model._regulariser = chosen
    seen = getattr(model, "n_samples_seen_", None) or float(_warm_up_rows(model, batch.d))
    typical = getattr(model, "_typical_weight", 1.0)
    remembered = (model.half_life or math.inf) / math.log(2) * row_weight(typical)
    stats = implied_stats(mixture, min(seen, remembered))
    return online.Stream(stats, seen, np.empty((0, batch.d)), np.empty(0), 0, 0, typical)


def _search(model: "MixtureEstimator", rows: Source, seed: int) -> em.Fit:
    """A whole fit of the rows kept so far."""
    start = model._start(rows.d, False)
    if rows.n < model.n_components:
        start = start._replace(method="auto")
    objective = fitting.objective_for(model, rows)
    model._regulariser = objective.regulariser
    return fitting.best_fit(model, rows, objective, start, seed)


def partial_fit(model: "MixtureEstimator", batch: Source, is_fitted: bool) -> None:
    fitting.check_data(model, batch)
    enough = _warm_up_rows(model, batch.d)
    dtype: Any = np.float32 if batch.is_single else np.float64
    stream = None
    if is_fitted:
        mixture, dtype = model._continued(batch.d), np.result_type(np.asarray(model.means_), "f")
        stream = current_stream(model) or _resumed(model, batch)
    if stream is None or stream.searched:
        X, weights = online.keep(stream, batch, enough, model.half_life)
        rows = Rows(X, weights, names=batch.names)
        seed = stream.seed if stream else int(check_random_state(model.random_state).randint(2**31))
        is_enough = rows.n >= enough or batch.survey.rows > enough
        if stream is None or is_enough or rows.n >= 2 * stream.searched:
            if is_enough:
                check_observed(rows, f" in the first {enough} rows, which a stream starts from")
            mixture, seen = (
                _search(model, counted(rows), seed).mixture,
                stream.seen if stream else 0.0,
            )
            # The earlier rows only: `absorb` adds the batch itself, in full.
            stats = (
                accumulate(Rows(stream.rows, stream.weights), mixture)
                if stream and len(stream.rows)
                else None
            )
            stream = online.Stream(
                stats, seen, X, weights, rows.n, seed, stream.typical if stream else 1.0
            )
        stream = stream._replace(rows=X, weights=weights)
        if is_enough:
            stream = stream._replace(rows=X[:0].copy(), weights=np.empty(0), searched=0)
    chosen = model._regulariser
    if chosen.is_automatic:
        chosen = regulariser.refreshed(chosen, mixture, batch)
    if not isinstance(model.reg_covar, str):
        chosen = regulariser.choose(model.reg_covar, batch, mixture.layout)
    objective = model._objective(chosen)
    stream, mixture, bound = online.absorb(
        stream, batch, objective, mixture._replace(is_estimate=False), model.half_life
    )
    assert stream.stats is not None
    in_rows = stream.stats.scaled(1 / row_weight(stream.typical))
    fitting.store(model, em.Fit(mixture, in_rows, [bound], False), objective, batch, dtype)
    model.__dict__.update(
        n_samples_seen_=stream.seen,
        _typical_weight=stream.typical,
        _stream=stream,
        _stream_stamp=stamp(model),
    )
