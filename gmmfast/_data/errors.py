"""Checking measurement errors."""

from functools import partial

import numpy as np

from .._kernels import Floor
from .._kernels.solver.cholesky import factorise, update_full
from .sources import ERRORS, Block, Changed, Rows, Source

_SWAMPED = 2  # times the column's scale, which includes the usual errors
_SLACK = 1e-5  # in correlations, for matrices that were rounded to float32


def variances(block: Block) -> np.ndarray:
    """Of the errors, to broadcast against the rows."""
    errors = block.extras.get(ERRORS, np.zeros((1, 1)))
    return errors.diagonal(0, 1, 2) if errors.ndim == 3 else errors


def _blanked(limits: np.ndarray, block: Block) -> Block:
    return block._replace(X=np.where(variances(block) > limits, np.nan, block.X))


def _lowest(block: Block) -> np.ndarray:
    return np.fmin.reduce(np.where(np.isnan(block.X), np.inf, variances(block)), 0)


def informative(source: Source, scales: np.ndarray) -> Source:
    """With gaps for the values that their errors swamp, such as placeholders."""
    limits = np.maximum(np.square(_SWAMPED * scales), np.min(source.map(_lowest), 0))
    if not isinstance(source, Rows) or not source.block:
        return Changed(source, partial(_blanked, limits))
    block = _blanked(limits, source.block)
    return Rows(block.X, block.weights, block.extras, source.names)


def _faults(block: Block) -> dict[str, np.ndarray]:
    """The rows that have each. The errors of gaps, and of rows with no weight, are not read."""
    errors = np.asarray(block.extras[ERRORS], float)
    (n, d) = block.X.shape
    is_read = ~np.isnan(block.X) & (block.counts() > 0)[:, None]
    if errors.ndim == 2:
        variances = errors = np.where(is_read, errors, 0)
    else:
        errors = np.where(is_read[:, None] & is_read[:, :, None], errors, 0)
        variances = errors.diagonal(0, 1, 2)
    if not (np.isfinite(errors).all() and variances.min() >= 0):
        is_finite = np.isfinite(errors).reshape(n, -1).all(1)
        return {"is NaN or infinite": ~is_finite, "has a negative variance": (variances < 0).any(1)}
    if errors.ndim == 2:
        return {}
    scales = 1 / np.maximum(np.sqrt(variances), 1e-140)
    correlations = errors * scales[:, None] * scales[:, :, None] + _SLACK * np.eye(d)
    is_skewed = np.abs(correlations - correlations.swapaxes(1, 2)) > _SLACK
    found = factorise(update_full, correlations, np.ones(n), Floor(np.zeros(d)))
    if found.is_definite and not is_skewed.any():
        return {}
    is_definite = np.isfinite(found.factors).all((1, 2))
    return {
        "is not symmetric": is_skewed.any((1, 2)),
        "is not positive semi-definite": ~is_definite,
    }


def _check(block: Block) -> None:
    with np.errstate(all="ignore"):
        faults = _faults(block)
    for fault, rows in faults.items():
        if rows.any():
            raise ValueError(f"{ERRORS} {fault} in row {block.first + rows.argmax()}.")


def check_errors(data: Source) -> None:
    """Refuse the first row whose errors are no covariance."""
    data.map(_check, max(64, (1 << 17) // data.d ** (data.extras[ERRORS] - 1)))
