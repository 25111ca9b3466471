"""`fit_many`: one mixture for each gene, pixel, column or group."""

import copy
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._em import TYPES, Seen
from .._kernels import threads
from .._kernels.solver.batches import STATUSES
from .._search import sets as many
from .._search.memory import check_memory, check_room
from .base import number_or_none
from .gaussian import GaussianMixture
from .inputs import frames, lazy_inputs
from .inputs.arguments import as_floats, numbered
from .selection import check_criterion, check_sizes, checked_model
from .storage.storable import Pickled

# The arrays of `Fits` that a pickle holds. These names are the format's.
_STORED = ["sizes", "statuses", "n_iter", "seen", "log_likelihoods", "criteria", "floors"]
_STORED += ["weights", "log_weights", "means", "covariances", "factors", "shrinkage"]
_STORED += ["collapsed", "optimisms"]


class _Given(NamedTuple):
    """Data sets in any of their forms."""

    sets: many.Sets
    shape: tuple[int, ...] | None  # of a value for each row, unless they came as a list
    order: np.ndarray | None = None  # of the rows in `sets`, if they came with groups
    groups: np.ndarray | None = None

    def flat(self, values: Any) -> np.ndarray:
        """A value for each row, in the order of `sets`."""
        if self.shape is None:
            parts = [as_floats(part) for part in values]
            if [part.shape for part in parts] != [(n,) for n in np.diff(self.sets.starts)]:
                raise ValueError("sample_weight must have one vector for each set, of its length.")
            return np.concatenate(parts)
        if (values := as_floats(values)).shape not in (self.shape, self.shape[-1:]):
            raise ValueError(f"sample_weight has shape {values.shape}, expected {self.shape}.")
        values = np.broadcast_to(values, self.shape).ravel()
        return values if self.order is None else values[self.order]

    def shaped(self, values: np.ndarray) -> Any:
        """The reverse."""
        if self.shape is None:
            return np.split(values, self.sets.starts[1:-1])
        if self.order is not None:
            values[self.order] = values.copy()
        return values.reshape(self.shape)


def _as_rows(values: Any) -> np.ndarray:
    rows = as_floats(values)
    if rows.ndim not in (1, 2):
        raise ValueError(f"A set must have shape (n,) or (n, d), not {rows.shape}.")
    return rows[:, None] if rows.ndim == 1 else rows


def _grouped(X: Any, groups: Any, known: np.ndarray | None) -> _Given:
    X = _as_rows(X)
    (names, numbers) = numbered(groups, known)
    if numbers.shape != (len(X),) or not len(X):
        raise ValueError(f"groups has shape {numbers.shape}, but there are {len(X)} rows.")
    order, lengths = np.argsort(numbers, kind="stable"), np.bincount(numbers, minlength=len(names))
    return _Given(
        many.Sets(X[order], None, np.append(0, lengths.cumsum())), numbers.shape, order, names
    )


def _check_columns(template: GaussianMixture, tables: list[Any]) -> None:
    """The template keeps the column names of the first frame that it sees."""
    for table in tables:
        if type(table) is not np.ndarray and frames.is_frame(table):
            frames.check_names(template, table, not hasattr(template, "n_features_in_"))


def _read(
    template: GaussianMixture, datasets: Any, groups: Any, known: np.ndarray | None = None
) -> _Given:
    if isinstance(datasets, Mapping):
        raise ValueError("datasets is a mapping. Give its values(), or rows with groups.")
    lazy_inputs.refuse_containers(datasets)
    lazy_inputs.refuse_dask("fit_many", datasets)
    is_vector = isinstance(datasets, Iterable) and len(getattr(datasets, "shape", [0])) == 1
    if groups is not None:
        _check_columns(template, [datasets])
        given = _grouped(datasets, groups, known)
    elif is_vector and (datasets := list(datasets)) and np.shape(datasets[0]):
        _check_columns(template, datasets)
        parts = [_as_rows(part) for part in datasets]
        if len(widths := {part.shape[1] for part in parts if len(part)} or {1}) > 1:
            raise ValueError(f"The sets have different numbers of columns: {sorted(widths)}.")
        X = np.concatenate([part.reshape(-1, *widths) for part in parts])
        given = _Given(many.Sets(X, None, np.cumsum([0, *map(len, parts)])), None)
    elif (X := as_floats(datasets)).ndim in (2, 3) and len(X):
        rows = X.reshape(-1, X.shape[2] if X.ndim == 3 else 1)
        given = _Given(many.Sets(rows, None, X.shape[1] * np.arange(len(X) + 1)), X.shape[:2])
    else:
        raise ValueError(
            f"datasets has shape {X.shape}. Give at least one set, as an array of shape (m, n) or "
            "(m, n, d), a list of arrays, or rows with groups."
        )
    if (is_infinite := np.isinf(given.sets.X)).any():
        i = np.searchsorted(given.sets.starts, is_infinite.any(1).argmax(), "right") - 1
        raise ValueError(f"Set {i if given.groups is None else given.groups[i]} contains infinity.")
    return given


def _task(template: GaussianMixture, sizes: list[int], criterion: str) -> many.Task:
    covariance, reg_covar = TYPES[template.covariance_type], number_or_none(template.reg_covar)
    return many.Task(covariance, sizes, criterion, reg_covar, int(template.max_iter))


class Mixtures(Pickled):
    """What `fit_many` returns: m fitted mixtures, with room for the largest K.

    Components are in the order of their means' first coordinate. One that a set does not use has
    weight zero, and NaN for its mean and covariance. ``result[i]`` is set i's `GaussianMixture`.
    A loop over the result gives None for a set with no fit.

    Attributes
    ----------
    status_ : ndarray of str, of shape (m,)
        "converged" or "not converged"; or, for a set with no fit, "empty", "too small", "constant"
        or "failed".
    n_components_ : ndarray of shape (m,)
        Zero for a set with no fit.
    weights_ : ndarray of shape (m, K)
    means_ : ndarray of shape (m, K, d)
    covariances_ : ndarray
        Shaped as `GaussianMixture`'s, after a first axis of m.
    collapsed_ : ndarray of shape (m, K)
        As for `GaussianMixture`.
    log_likelihoods_ : ndarray of shape (m,)
        Summed over each set's rows.
    criteria_ : ndarray of shape (m, len(sizes_))
        At each number of components; NaN where there was no fit.
    sizes_ : ndarray
        The numbers of components that were tried, in rising order.
    n_iter_ : ndarray of shape (m,)
    groups_ : ndarray of shape (m,), or None
        The sorted names of the groups.
    """

    def __init__(
        self, fits: many.Fits, template: GaussianMixture, groups: np.ndarray | None
    ) -> None:
        self._fits, self._template, self.groups_ = fits, template, groups
        self.status_ = np.array(STATUSES)[fits.statuses]
        self.n_components_ = fits.sizes.copy()
        self.weights_ = fits.weights.copy()
        self.means_ = fits.means.copy()
        shape = fits.layout.public_shape(*fits.means.shape[1:])
        covariances = np.broadcast_to(np.nan, fits.covariances.shape)
        if fits.sizes.any():
            is_used = np.arange(covariances.shape[1]) < fits.sizes[:, None]
            covariances = covariances.copy()
            covariances[is_used] = fits.covariances[is_used]
        self.covariances_ = covariances.reshape(-1, *shape)
        self.collapsed_ = fits.collapsed > 0
        self.log_likelihoods_ = fits.log_likelihoods.copy()
        self.criteria_ = fits.criteria
        self.sizes_ = np.array(fits.task.sizes)
        self.n_iter_ = fits.n_iter.copy()

    def _to_plain(self) -> dict[str, Any]:
        return vars(self) | {"_fits": {name: getattr(self._fits, name) for name in _STORED}}

    def _from_plain(self, plain: dict[str, Any]) -> None:
        vars(self).update(plain)
        task = _task(self._template, self.sizes_.tolist(), "bic")  # the criterion has done its work
        self._fits = many.Fits(task, 0, self.means_.shape[2])
        vars(self._fits).update({name: plain["_fits"][name] for name in _STORED})

    def __len__(self) -> int:
        return len(self.status_)

    def __repr__(self) -> str:
        counts = zip(*np.unique(self.status_, return_counts=True), strict=True)
        return f"Mixtures of {len(self)} sets: {', '.join(f'{n} {name}' for name, n in counts)}"

    def __iter__(self) -> Iterator[GaussianMixture | None]:
        return (self[i] if size else None for i, size in enumerate(self._fits.sizes))

    def __getitem__(self, i: int) -> GaussianMixture:
        fits = self._fits
        if not fits.sizes[i := operator.index(i)]:
            raise ValueError(f"Set {i} has no fit: its status is {str(self.status_[i])!r}.")
        model = copy.copy(self._template)
        model.n_components = int(fits.sizes[i])
        model._store(*fits.one(i), Seen(float(fits.seen[i])), np.float64)
        model.n_features_in_ = fits.d
        model.n_iter_ = int(fits.n_iter[i])
        return model

    def predict(self, datasets: Any, groups: Any = None) -> Any:
        """The likeliest component of every row, under its own set's mixture.

        Parameters
        ----------
        datasets, groups
            As for `fit_many`, with the same sets. The rows may be new.

        Returns
        -------
        labels : ndarray of shape (m, n), a list of vectors, or a vector in the order of `groups`
            -1 for the rows of a set with no fit.
        """
        if (groups is None) != (self.groups_ is None):
            raise ValueError("Give groups if, and only if, fit_many was given them.")
        given = _read(copy.copy(self._template), datasets, groups, self.groups_)
        m, d = len(given.sets.starts) - 1, given.sets.X.shape[1]
        if (m, d) != (len(self), self._fits.d):
            raise ValueError(
                f"Expected {len(self)} sets of {self._fits.d} columns, got {m} of {d}."
            )
        with threads.limit(self._template.n_jobs):
            return given.shaped(many.labels(self._fits, given.sets))


def fit_many(
    datasets: Any,
    n_components: int | Iterable[int] = 2,
    *,
    covariance_type: str = "full",
    criterion: str = "bic",
    groups: Any = None,
    sample_weight: Any = None,
    reg_covar: float | str = "auto",
    max_iter: int = 1000,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> Mixtures:
    """Fit a mixture to each of m data sets, on all cores, as `GaussianMixture` would by default.

    A set's answer depends neither on the other sets nor on the number of threads.

    Parameters
    ----------
    datasets : array-like of shape (m, n) or (m, n, d), or a list of m of shape (n_i,) or (n_i, d)
        With `groups`, the rows of all the sets: shape (N,) or (N, d). NaN is a missing value.
    n_components : int or iterable of int, default=2
        Of several, each set gets the best, by the rule that `select` uses.
    covariance_type : str, default="full"
    criterion : {"bic", "aic", "icl"}, default="bic"
    groups : array-like of shape (N,), default=None
        The name of each row's set.
    sample_weight : array-like of shape (m, n), (n,) or (N,), or a list of vectors, default=None
    reg_covar, max_iter, random_state, n_jobs
        As for `GaussianMixture`.

    Returns
    -------
    result : Mixtures
    """
    template = checked_model(
        "fit_many",
        covariance_type=covariance_type,
        reg_covar=reg_covar,
        max_iter=max_iter,
        random_state=random_state,
        n_jobs=n_jobs,
    )
    check_criterion(criterion)
    task = _task(template, check_sizes(n_components), criterion)
    sets, *_ = given = _read(template, datasets, groups)
    check_memory(task.covariance.layout, task.sizes[-1], sets.X.shape[1])
    m, shape = len(sets.starts) - 1, task.covariance.layout.shape(task.sizes[-1], sets.X.shape[1])
    check_room(32 * m * math.prod(shape), f"The result for {m:,} sets", "Fit fewer in each call.")
    if sample_weight is not None:
        weights = given.flat(sample_weight)
        if not (np.all(weights >= 0) and np.isfinite(weights.sum())):
            raise ValueError("sample_weight must be finite and not negative.")
        sets = sets._replace(weights=weights)
    with threads.limit(n_jobs):
        fits = many.fit_all(sets, task, check_random_state(random_state))
    return Mixtures(fits, template, given.groups)
