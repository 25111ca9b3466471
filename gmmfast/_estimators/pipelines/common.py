"""What the four share: their settings, and choosing a mixture by them."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.utils._param_validation import StrOptions

from ..._data import Rows, Source, counted, sampling
from ..._data.lazy import lazy
from ..._em import TYPES, CovarianceModel, Query, imputation, predictions
from ..._model import Mixture
from ..._search import fit, validation
from ..._search.memory import check_memory
from ..._search.validation import Validation
from ..base import CONSTRAINTS, generator
from ..gaussian import GaussianMixture
from ..inputs.arguments import as_source
from ..inputs.lazy_inputs import refuse_dask
from ..selection import check_sizes, check_types
from ..storage.file_format import Saved
from ..storage.storable import Storable

_EXACT = 1e-12  # of a variance: a squared error below this is rounding


Loss = Callable[[Mixture, np.ndarray], np.ndarray]  # of each of some rows


def _with_mixtures(fitted: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    if "mixtures_" in fitted:
        return fitted | {"mixtures_": list(map(change, fitted["mixtures_"]))}
    return fitted | {"mixture_": change(fitted["mixture_"])}


class Trials:
    """Rough fits to the folds of some rows, and their losses on the rows left out."""

    def __init__(
        self, data: Source, loss: Loss, per_row: float, random: np.random.RandomState
    ) -> None:
        """A row is worth `per_row` losses."""
        self._data, self._per_row = counted(data), per_row
        self._loss, self._random = loss, random
        self.losses = cache(self._losses)

    @lazy
    def validation(self) -> Validation:
        return Validation([self._data], self._per_row)

    def _losses(self, model: CovarianceModel, size: int) -> np.ndarray:
        found = []
        for (kept,), left_out in self.validation.folds:
            found.append(
                self._loss(validation.rough_fit(kept, model, size, self._random), left_out)
            )
        return np.concatenate(found)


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

    def _trials(self, data: Source, loss: Loss, per_row: float = 1.0) -> Trials:
        fit.check_enough(counted(data), 1)
        return Trials(data, loss, per_row, generator(self.random_state))

    def _chosen(self, data: Source, trials: Trials, are_squares: bool = False) -> tuple[str, int]:
        """The first covariance type at the first size, unless another clearly beats it. The losses
        are nats, or squared errors."""
        names, sizes = self._candidates(data.survey.rows)
        check_memory(TYPES[names[0]].layout, sizes[0], data.d, data.n)
        if len(names) * len(sizes) == 1 or not trials.validation.folds:
            return names[0], sizes[0]
        models, weights = {TYPES[name]: name for name in names[::-1]}, trials.validation.weights
        contest = validation.Contest((names[0], sizes[0]), weights)
        first = trials.losses(TYPES[names[0]], sizes[0])
        unit = 2 * np.average(first, weights=weights) + _EXACT if are_squares else 1.0

        def loss_at(model: CovarianceModel, size: int) -> float:
            return contest.enter((models[model], size), trials.losses(model, size) / unit)

        validation.grow([TYPES[name] for name in names], sizes, loss_at)
        return contest.winner

    def _fitted(self, data: Source, name: str, size: int) -> GaussianMixture:
        model = self._unfitted(data, name, size)
        model._fit_source(data, False)
        return model


def squared_errors(
    mixture: Mixture, X: np.ndarray, is_hidden: np.ndarray, sds: np.ndarray
) -> np.ndarray:
    """For each row: of its hidden values' means given the rest, in these units."""
    query = Query(mixture, predictions.PROBABILITIES)
    filled = imputation.moments(Rows(np.where(is_hidden, np.nan, X)), query, False)[:, 0]
    return np.nansum(np.square((filled - X) / np.where(sds > 0, sds, np.inf)), 1)


def deviations(data: Source) -> np.ndarray:
    """Of each column's observed values."""
    sample = sampling.draw(data, validation.MOST_ROWS, 0)
    X, weights = np.ma.masked_invalid(sample.X), sample.whole.counts()
    squares = np.square(X - np.ma.average(X, 0, weights))
    return np.sqrt(np.ma.filled(np.ma.average(squares, 0, weights), 0))
