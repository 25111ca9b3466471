"""What the maximum-likelihood estimators share: given starts, criteria and renumbering."""

import copy
import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._em import TYPES, predictions
from .._em.options import n_parameters
from .._model import Mixture
from .._search.settings import Start
from . import hooks
from .inputs import parameters, settings
from .inputs.arguments import column_positions
from .reading import ReadingMixture
from .storage import attributes


class CollapseWarning(UserWarning):
    """A criterion was asked of a fit that only the regulariser holds up."""


class LikelihoodMixture(ReadingMixture):
    _bound_name = "log-likelihood"

    def _start(self, d: int, has_labels: bool) -> Start:
        shape, layout = (self.n_components, d), TYPES[self.covariance_type].layout
        weights, means, precisions = given = (
            self.weights_init,
            self.means_init,
            self.precisions_init,
        )
        if has_labels and all(value is not None for value in given):
            raise ValueError("init_labels has no effect when all three *_init arrays are given.")
        if precisions is not None:
            precisions = layout.squared(
                parameters.matrices(precisions, layout, shape, "precision")[1]
            )
        return Start(
            super()._start(d, has_labels).method,
            None if weights is None else parameters.weights(weights, shape[0]),
            None if means is None else parameters.array(means, shape, "means"),
            precisions,
        )

    def _n_parameters(self) -> int:
        model = TYPES[self.covariance_type]
        shape = np.shape(self.means_)
        has_noise = hasattr(self, "noise_weight_")
        fixed = self.fixed and settings.fixed_values(
            self.fixed, model, shape, has_noise, np.ones(shape[1])
        )
        return n_parameters(model, shape[0], shape[1], has_noise, fixed or None)

    def _criteria(self, log_likelihood: float, weight: float) -> dict[str, float]:
        count = self._n_parameters()
        adjusted = log_likelihood - weight * self._remembered().optimism
        found = {
            name: float(predictions.criterion(name, adjusted, weight, count))
            for name in ("bic", "aic")
        }
        return {"n_parameters": count, "log_likelihood": log_likelihood, **found}

    def _criterion(self, name: str, X: Any, sample_weight: Any, errors: Any) -> float:
        total, weight = self._total(X, sample_weight, errors, predictions.answer_for(name), True)
        if np.any(getattr(self, "collapsed_", False)):
            optimism = self._remembered().optimism
            total -= weight * optimism
            effect = "counts only what new rows would repeat" if optimism else "may be too low"
            warnings.warn(
                f"Components {np.flatnonzero(self.collapsed_).tolist()} have collapsed: the "
                f"regulariser, not the data, sets their likelihood, so this {name} {effect}. "
                "Use fewer components or a simpler covariance_type, or let gmmfast.select choose.",
                CollapseWarning,
                stacklevel=3,
            )
        return float(predictions.criterion(name, total, weight, self._n_parameters()))

    def aic(self, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
        """Akaike's criterion, -2 log L + 2 p. Lower is better. Warns if `collapsed_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
        error_covariances : array-like, default=None
            As for `fit`.

        Returns
        -------
        aic : float
        """
        return self._criterion("aic", X, sample_weight, error_covariances)

    def bic(self, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
        """The Bayesian criterion, -2 log L + p log n. Lower is better. Warns if `collapsed_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
            Counts: n is their sum.
        error_covariances : array-like, default=None
            As for `fit`.

        Returns
        -------
        bic : float
        """
        return self._criterion("bic", X, sample_weight, error_covariances)

    def icl(self, X: Any, sample_weight: Any = None, *, error_covariances: Any = None) -> float:
        """The integrated completed likelihood: `bic` - 2 sum of log(largest responsibility).

        Lower is better, and it favours components that do not overlap. Warns if `collapsed_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), default=None
        error_covariances : array-like, default=None
            As for `fit`.

        Returns
        -------
        icl : float
        """
        hooks.refuse(self, {"icl": True}, hooks.SCORING)
        return self._criterion("icl", X, sample_weight, error_covariances)

    def _settings_of_part(self, mixture: Mixture) -> dict[str, Any]:
        """For some of the columns. It keeps the constraints that a part of a matrix inherits."""
        kind = self.covariance_type
        inherited = kind in ("EII", "VII", "EEI", "VEI", "VVI", "EEE", "VEE", "VVV")
        starts = dict.fromkeys(["weights_init", "means_init", "precisions_init"])
        return starts | {"covariance_type": kind if inherited else mixture.layout.name}

    def sorted(self, by: int | str = 0) -> Self:
        """A copy with its components renumbered, so that fits can be compared.

        Parameters
        ----------
        by : int or str, default=0
            The position or name of a column, whose means then rise; or "weights", for the heaviest
            first. The means of each column in turn break ties.

        Returns
        -------
        model : of this class
        """
        check_is_fitted(self)
        mixture, names = attributes.read(self), list(getattr(self, "feature_names_in_", []))
        is_by_weight = isinstance(by, str) and by == "weights" and by not in names
        keys = [-mixture.weights] if is_by_weight else mixture.means.T[column_positions(self, by)]
        order = np.lexsort([*keys, *mixture.means.T, *mixture.deviations().T][::-1])
        model = copy.deepcopy(self)
        own = [
            "weights_",
            "means_",
            "collapsed_",
            "shrinkage_",
            "dof_",
            "weights_init",
            "means_init",
        ]
        state: Any = vars(model)
        state.update(self._consistent_state())
        if not mixture.layout.is_shared:
            own += *attributes.FORMS, "scales_", "precisions_", "precisions_init"
        state.update({k: np.asarray(state[k])[order] for k in own if state.get(k) is not None})
        attributes.note_assignment(model, None)
        if self.fixed:
            model.fixed = settings.renumbered(self.fixed, mixture, order)
        if (stream := (memory := self._remembered()).stream) and stream.stats:
            memory = memory._replace(stream=stream._replace(stats=stream.stats.take(order)))
        model._remember(memory)
        return model
