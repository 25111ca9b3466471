"""Pickles from release 0.2.0, which name private modules and hold the engine's tuples."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from ..._em import Objective
from ..._kernels import Floor
from ..._model import Stats
from .attributes import Watch

_NAMES = {
    "_em.covariance": "CovarianceModel",
    "_em.online": "Seen",
    "_estimators.adapting": "Statistics",
    "_estimators.attributes": "Watch",
    "_estimators.bayesian": "BayesianGaussianMixture",
    "_estimators.bootstrap": "Bootstrap",
    "_estimators.file_format": "Memory",
    "_estimators.gaussian": "GaussianMixture",
    "_estimators.likelihood_ratio": "LikelihoodRatio",
    "_estimators.many": "Mixtures",
    "_estimators.options": "Prior",
    "_estimators.pipelines.classifier": "MixtureClassifier",
    "_estimators.pipelines.imputer": "MixtureImputer",
    "_estimators.pipelines.regressor": "MixtureRegressor",
    "_estimators.selection": "Selection Table",
    "_estimators.summary": "MixtureSummary",
    "_kernels.update": "Floor",
    "_model.layout": "FULL TIED DIAG SPHERICAL",
    "_model.mixture": "Mixture Noise",
    "_model.stats": "Stats",
    "_search.many": "Fits Task",
    "_search.stream": "Stream WarmUp",
}


class _Fields(tuple[Any, ...]):
    """Stands for a private class that is gone. Its fields are read by position."""

    def __new__(cls, *fields: Any) -> "_Fields":
        return super().__new__(cls, fields)


def provide_names(public: dict[str, Any]) -> None:
    """Let pickle find each name, wherever it is now. All of gmmfast must have been imported."""
    for path, names in _NAMES.items():
        module = sys.modules.setdefault(f"gmmfast.{path}", ModuleType(f"gmmfast.{path}"))
        for name in names.split():
            vars(module).setdefault(name, public.get(name, _Fields))


def _state(memory: Any, is_current: bool) -> dict[str, Any]:
    """In format version 2."""
    floor, typical, stream, total = memory if is_current else (*memory[:2], None, None)
    if stream:
        stats, seen, _, kept = stream[:4]
        moments = dict(zip(["counts", "means", "scatters"], stats[1:], strict=False))
        stream = dict(zip(["rows", "weights", "searched", "seed"], kept or [], strict=False))
        stream |= {"stats": moments, "seen": seen[0]}
    floor = floor and dict(zip(["floor", "ridge", "is_automatic"], floor, strict=False))
    return {
        "regulariser": floor,
        "typical_weight": typical,
        "stream": stream,
        "log_likelihood": total,
    }


def _collapsed(fits: dict[str, Any]) -> np.ndarray:
    """Of `fit_many`'s sets, from the statistics that 0.2.0 kept in its place."""
    task, found = fits["task"], np.zeros(fits["weights"].shape, bool)
    covariance, layout = task[0], task[0].layout
    for i in np.flatnonzero(sizes := fits["sizes"]):
        stats = Stats(
            layout, *(fits[name][i, : sizes[i]] for name in ("counts", "means", "scatters"))
        )
        floor = Floor(fits["floors"][i, : layout.width(fits["d"])])
        found[i, : sizes[i]] = Objective(covariance, floor).review(stats)[0]
    return found


def migrated(pickled: dict[str, Any]) -> dict[str, Any]:
    """What `Pickled._to_plain` would give."""
    plain = {k: v for k, v in pickled.items() if k not in ("_gmmfast_version", "_sklearn_version")}
    if old := plain.pop("_watch", None):
        watch = Watch(*old)
        watch.touched = old.touched
        prints, plain["_newer"], *_ = watch.look(plain)
        if memory := plain.pop("_memory", None):
            plain["_state"] = _state(memory, plain.pop("_memory_of") == prints)
    if "mixtures_" in plain:
        plain |= {"temperature_": 1.0, "doubt_": 0.0}
    if "_fits" in plain:
        plain["_fits"] = fits = vars(plain["_fits"])
        plain["collapsed_"] = _collapsed(fits)
        fits["shrinkage"] = np.zeros(plain["weights_"].shape)
        fits |= {"collapsed": plain["collapsed_"].astype(int), "optimisms": 0 * fits["seen"]}
    if mixture := plain.pop("_mixture", None):
        (weights, means, covariances) = mixture[1:4]
        noise = mixture[10]
        variances = covariances.diagonal(0, 1, 2) if covariances.ndim == 3 else covariances
        deviations = np.broadcast_to(np.sqrt(variances), means.shape)
        plain["_components"] = {"weights": weights, "means": means, "deviations": deviations}
        plain["_components"]["noise"] = noise and noise[0]
    return plain
