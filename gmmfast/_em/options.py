"""What a user can tell an objective: that there is noise, a prior, and fixed values."""

from typing import NamedTuple

import numpy as np

from .._kernels import Sizes, new
from .._kernels.solver import priors
from .._kernels.solver.regularisation import OptionsRecord
from .._model import Layout, Mixture, logarithms
from .covariance import CovarianceModel

# The noise's weight, in a start that says nothing of it. EM can lower it faster than raise it.
FIRST_NOISE = 0.1


class Conjugate(NamedTuple):
    """The prior of `solver.priors`."""

    mean: np.ndarray  # (d,)
    shrinkage: float
    dof: float
    scale: np.ndarray  # one matrix, in the layout's shape


class Fixed(NamedTuple):
    """A component's value is all NaN where it is free."""

    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    covariances: np.ndarray  # in the layout's shape
    factors: np.ndarray
    has_equal_weights: bool = False  # they are otherwise free

    @classmethod
    def none(cls, layout: Layout, size: int, d: int) -> "Fixed":
        shapes = (size,), (size, d), *[layout.shape(size, d)] * 2
        weights, means, covariances, factors = (np.full(shape, np.nan) for shape in shapes)
        return cls(weights, means, covariances, factors)

    def given(self, name: str) -> np.ndarray:
        """(K,) bool, for "weights", "means" or "covariances"."""
        values = getattr(self, name)
        return np.broadcast_to(~np.isnan(values.reshape(len(values), -1)[:, 0]), self.weights.shape)


def n_parameters(
    covariance: CovarianceModel, size: int, d: int, has_noise: bool, fixed: Fixed | None
) -> int:
    """Noise has two, as in mclust: its weight, and the volume of its box."""
    count = covariance.n_parameters(size, d) + 2 * has_noise
    if fixed is None:
        return count
    weights, means, covariances = (int(fixed.given(name).sum()) for name in Fixed._fields[:3])
    free_weights = 1 if fixed.has_equal_weights else size - weights
    count -= size + has_noise - max(free_weights + has_noise, 1) + means * d
    in_covariances = covariance.n_parameters(size, d) - (size * (1 + d) - 1)
    return count - in_covariances * covariances // size


class ModelOptions(NamedTuple):
    size: int
    box: np.ndarray | None = None  # see `Mixture.box`
    prior: Conjugate | None = None
    fixed: Fixed | None = None

    def record(self, covariance: CovarianceModel, d: int) -> OptionsRecord:
        """With room for a repair's mixture."""
        size, box, prior, fixed = self
        record = new(OptionsRecord, Sizes(d, size, 1, covariance.unconstrained).doubled)
        record.before = priors.before.address()
        record.after = priors.after.address()
        record.evaluate = priors.evaluate.address()
        if box is not None:
            record.set(has_noise=1, log_widths=np.log2(box[1] - box[0]))
        if prior:
            record.set(**prior._asdict())
        return record.set(is_fixed=1, **fixed._asdict()) if fixed else record

    def imposed(self, start: Mixture) -> Mixture:
        """A start with the noise and the fixed values that it must have."""
        noise = 0.0 if self.box is None else start.noise or FIRST_NOISE
        shares = np.append(start.weights / start.weights.sum() * (1 - noise), noise)
        if fixed := self.fixed:
            if fixed.has_equal_weights:
                shares[:-1] = shares[:-1].mean()
            given = np.append(fixed.weights, np.nan)
            left = (1 - np.nansum(given)) / (shares[np.isnan(given)].sum() or 1)
            shares = np.where(np.isnan(given), shares * left, given)
            own = {name: getattr(fixed, name) for name in ("means", "covariances", "factors")}
            start = start._replace(
                **{k: np.where(np.isnan(v), getattr(start, k), v) for k, v in own.items()}
            )
        start = start._replace(weights=shares[:-1], log_weights=logarithms(shares[:-1]))
        start.noise = shares[-1]
        return start if self.box is None else start._replace(box=self.box)
