"""The fitted state of both estimators: attributes, files, and copies to and from scikit-learn."""

import copy
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.mixture._base import BaseMixture
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted

from .._em import TYPES
from .._model import Mixture
from . import hooks
from .inputs import parameters
from .storage import attributes
from .storage.file_format import Saved
from .storage.model_state import Memory, memory_of, state_of
from .storage.storable import Storable

_SCALARS = frozenset([int, float, str, bool, type(None)])


@lru_cache(maxsize=1024, typed=True)
def _check_scalar(cls: Any, name: str, value: object) -> None:
    validate_parameter_constraints(cls._parameter_constraints, {name: value}, cls.__name__)


class StoredMixture(Storable, BaseMixture):
    _sklearn_class: ClassVar[type]
    covariances_: Any = attributes.Form()
    precisions_cholesky_: Any = attributes.Form()
    _memory = Memory()
    _memory_of: Any = None  # the parameters' prints when that was recorded

    @classmethod
    @cache  # inspecting the signature at each fit costs as much as two iterations on small data
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    def _validate_params(self) -> None:
        """Checking every value anew would be a fifth of a small fit."""
        cls: Any = type(self)
        others, constraints = {}, self._parameter_constraints
        for name, value in self.get_params(deep=False).items():
            if type(value) in _SCALARS:
                _check_scalar(cls, name, value)
            elif type(value) is not np.ndarray or "array-like" not in constraints.get(name, ()):
                others[name] = value
        if others:
            validate_parameter_constraints(constraints, others, cls.__name__)

    def _scored(self, mixture: Mixture) -> Mixture:
        """The mixture to score with, given the one in the attributes."""
        return mixture

    def _read(self) -> Mixture:
        return self._scored(attributes.read(self))

    def _write(self, mixture: Mixture, dtype: Any) -> None:
        attributes.write(self, mixture, dtype)

    def _remember(self, memory: Memory) -> None:
        """Of the parameters that have just been written."""
        self._memory = memory
        self._memory_of = attributes.last_prints(self)

    def _remembered(self) -> Memory:
        """An edit to a parameter outdates the stream's statistics, and the likelihood."""
        is_current = self._memory_of == attributes.look(self).prints
        return self._memory if is_current else Memory(*self._memory[:2])

    def _state(self) -> dict[str, Any]:
        """If `covariance_type` was changed after the fit, nothing is left to go on from."""
        memory = self._remembered()
        if memory.stream and memory.stream.stats:
            is_usable = memory.stream.stats.layout is getattr(
                TYPES.get(self.covariance_type), "layout", None
            )
            return state_of(memory, self._read() if is_usable else None)
        return state_of(memory, None)

    def _take_state(self, state: dict[str, Any]) -> None:
        self._remember(memory_of(state, TYPES[self.covariance_type].layout, *np.shape(self.means_)))

    def _to_plain(self) -> dict[str, Any]:
        """The attributes as they are, even in the middle of an edit."""
        plain = {
            k: v for k, v in vars(self).items() if k not in ("_watch", "_memory", "_memory_of")
        }
        if "_watch" in vars(self):
            plain["_newer"] = attributes.look(self).newer
        if "_memory" in vars(self):
            plain["_state"] = self._state()
        return plain

    def _from_plain(self, plain: dict[str, Any]) -> None:
        self.__dict__.update({k: v for k, v in plain.items() if k not in ("_newer", "_state")})
        if "_newer" in plain:
            attributes.note_assignment(self, plain["_newer"])
        # An edit may have left `means_` or `covariance_type` at odds with the state.
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            self._take_state(plain["_state"])

    def __copy__(self) -> Self:
        """A copy is not stored, so it keeps a warm-up's rows."""
        model = object.__new__(type(self))
        model.__dict__.update(vars(self))
        return model

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        model = memo[id(self)] = object.__new__(type(self))
        model.__dict__.update(copy.deepcopy(vars(self), memo))
        return model

    def _saved(self) -> Saved:
        hooks.refuse(self, {"save": True})
        return super()._saved()._replace(fitted=self._consistent_state(), state=self._state())

    def _restore(self, saved: Saved) -> None:
        """Everything that the kernels will read must have the right shape, and agree."""
        for name, value in saved.fitted.items():
            if np.asarray(value).dtype.kind == "f" and np.isnan(value).any():
                raise ValueError(f"{name} contains NaN")
        attributes.note_assignment(self, None)
        layout = TYPES[self.covariance_type].layout
        shape: tuple[int, ...] = np.shape(self.means_)
        if shape != (self.n_components, getattr(self, "n_features_in_", shape[-1])):
            raise ValueError(f"means_ has shape {shape}, against n_components and n_features_in_")
        if len(getattr(self, "feature_names_in_", self.means_[0])) != shape[1]:
            raise ValueError("feature_names_in_ does not match means_")
        shares = np.append(
            self.weights_, np.asarray(self.weights_).dtype.type(getattr(self, "noise_weight_", 0))
        )
        parameters.weights(shares, shape[0] + 1)
        if (mixture := self._read()).dof is None:
            parameters.array(self.precisions_, layout.public_shape(*shape), "precisions_")
            parameters.check_agreement(mixture, np.result_type(np.asarray(self.covariances_), "f"))
        self._take_state(saved.state)

    def _consistent_state(self) -> dict[str, Any]:
        """Copies of the public fitted attributes, with any edit carried to the other form."""
        model = copy.copy(self)
        if attributes.look(self).newer:
            attributes.write(model, attributes.read(self))
        fitted = {k: v for k, v in vars(model).items() if k.endswith("_") and k[0] != "_"}
        return copy.deepcopy(fitted)

    def to_sklearn(self) -> Any:
        """A fitted copy whose type is exactly scikit-learn's, for tools that look the type up.

        "auto" settings become scikit-learn's defaults, and a covariance model becomes the simplest
        of scikit-learn's four that holds it, so that its `aic` and `bic` count more parameters.

        Returns
        -------
        model : sklearn.mixture.GaussianMixture or sklearn.mixture.BayesianGaussianMixture
        """
        check_is_fitted(self)
        hooks.refuse(self, {"to_sklearn": True}, hooks.SCORING)
        if hasattr(self, "noise_weight_"):
            raise ValueError("to_sklearn does not support noise, which scikit-learn lacks.")
        model = self._sklearn_class()
        settings = {name: copy.deepcopy(getattr(self, name)) for name in model.get_params()}
        settings |= hooks.sklearn_settings(self)
        model.set_params(**settings | {"covariance_type": TYPES[self.covariance_type].layout.name})
        model.__dict__.update(self._consistent_state())
        return model

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """A copy of a fitted scikit-learn model, with its settings.

        Parameters
        ----------
        model : sklearn.mixture.GaussianMixture or sklearn.mixture.BayesianGaussianMixture
            Of the same kind as this class.

        Returns
        -------
        model : an instance of this class
        """
        if not isinstance(model, cls._sklearn_class):
            expected = cls._sklearn_class.__name__
            raise TypeError(f"Expected scikit-learn's {expected}, got {type(model).__name__}.")
        check_is_fitted(model)
        hooks.refuse(model, {"from_sklearn": True}, hooks.SCORING)
        ours = cls(
            **{k: copy.deepcopy(getattr(model, k)) for k in cls._sklearn_class().get_params()}
        )
        fitted = {k: v for k, v in vars(model).items() if k.endswith("_") or k == "_watch"}
        ours.__dict__.update(copy.deepcopy(fitted))
        if "_watch" not in fitted:
            attributes.note_assignment(ours, None)
        ours.__dict__.update(ours._consistent_state())
        attributes.note_assignment(ours, None)
        ours.__dict__.setdefault("collapsed_", np.zeros(len(ours.means_), bool))
        return ours
