"""What the three share: their settings, and choosing a mixture by them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.utils._param_validation import StrOptions

from ..._data import Rows, Source
from ..base import CONSTRAINTS
from ..gaussian import GaussianMixture
from ..inputs.arguments import as_source
from ..inputs.lazy_inputs import refuse_dask
from ..selection import NoChoiceError, check_sizes, check_types, choose
from ..storage.file_format import Saved
from ..storage.storable import Storable


def _with_mixtures(fitted: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    if "mixtures_" in fitted:
        return fitted | {"mixtures_": list(map(change, fitted["mixtures_"]))}
    return fitted | {"mixture_": change(fitted["mixture_"])}


class MixtureUser(Storable):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [
            *GaussianMixture._parameter_constraints["n_components"],
            "array-like",
            StrOptions({"auto"}),
        ],
        "covariance_type": [str, "array-like"],
        "random_state": ["random_state"],
        "n_jobs": CONSTRAINTS["n_jobs"],
    }

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        covariance_type: Any = "full",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.random_state, self.n_jobs = random_state, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _saved(self) -> Saved:
        saved = super()._saved()
        return saved._replace(fitted=_with_mixtures(saved.fitted, GaussianMixture._saved))

    def _restore(self, saved: Saved) -> None:
        self.__dict__.update(_with_mixtures(self.__dict__, GaussianMixture._restored))

    def _rows(self, X: Any, sample_weight: Any = None, reset: bool = False) -> Rows:
        """All of them, in memory."""
        refuse_dask(type(self).__name__, X)
        data = cast(Rows, as_source(self, X, sample_weight, reset=reset, min_rows=1 + reset))
        return Rows(np.asarray(data.X[:], float), data.weights, names=data.names)

    def _candidates(self, most: int) -> tuple[list[str], list[int]]:
        """The covariance types, and the sizes up to `most`."""
        given = range(1, 10) if isinstance(self.n_components, str) else self.n_components
        sizes = sorted({min(size, most) for size in check_sizes(given)})
        return check_types(self.covariance_type), sizes

    def _unfitted(self, data: Source, name: str, size: int) -> GaussianMixture:
        """For these columns."""
        model = GaussianMixture(
            size, covariance_type=name, random_state=self.random_state, n_jobs=self.n_jobs
        )
        model.n_features_in_ = data.d
        if data.names is not None:
            model.feature_names_in_ = np.array(data.names, object)
        return model

    def _chosen(self, data: Source, most: int) -> GaussianMixture:
        """With no more components than `most`. If BIC can judge no cell, the first serves."""
        names, sizes = self._candidates(most)
        model = self._unfitted(data, names[0], sizes[0])
        if len(sizes) * len(names) > 1:
            with suppress(NoChoiceError):
                choose(model, data, sizes, names, "bic")
                return model
        model._fit_source(data, False)
        return model
