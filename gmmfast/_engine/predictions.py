"""Per-row answers from a mixture. Nothing of shape (n, K) exists unless it is the answer.

Values are not checked first: a NaN or an infinity makes the pass's likelihood non-finite, and
only then is the block looked at.
"""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from .._kernels import gaps
from .._kernels import responsibilities as stages
from .._kernels.elementary import LN2
from .._kernels.plan import row_work
from .._kernels.sweep import sweep
from .data.sources import Block, Rows, Source, check_values, column_name, rows_for
from .mixture import Mixture
from .passes import OVERFLOW, real_for

_STAGES = {
    "labels": (stages.classify, stages.write_labels),
    "densities": (stages.normalise, stages.write_densities),
    "probabilities": (stages.normalise, stages.write_matrix),
    "joints": (stages.classify, stages.write_matrix),
    "likelihood": (stages.normalise,),
    "labelled likelihood": (stages.classify,),
}
_FROM_JOINTS: dict[str, Any] = {
    "labels": partial(np.argmax, axis=1),
    "densities": partial(logsumexp, axis=1),
    "probabilities": partial(softmax, axis=1),
    "joints": lambda joints: joints / LN2,
    "likelihood": partial(logsumexp, axis=1),
    "labelled likelihood": partial(np.max, axis=1),
}


class Question(NamedTuple):
    mixture: Mixture
    kind: str  # a key of _STAGES; "joints" are in bits
    names: Sequence[str] | None = None
    refuses_gaps: str | None = None  # the name of what does
    normalised: bool = True
    packings: dict[Any, np.ndarray] | None = None  # see `Gaussians`


def refuse_gaps(who: str, X: np.ndarray | None = None, names: Sequence[str] | None = None) -> None:
    where = "" if X is None else f" in {column_name(int(np.isnan(X).any(0).argmax()), names)}"
    raise ValueError(f"Input X contains NaN{where}. {who} does not accept missing values.")


def _gap_rows(mixture: Mixture) -> int:
    most = max(64, (1 << 19) // max(mixture.means.shape))
    return min(most, rows_for(gaps.row_work(mixture.means.shape, mixture.is_square)))


def _answer_with_gaps(question: Question, block: Block, out: np.ndarray | None) -> float:
    total = 0.0
    for part in Rows(block.X, block.weights).blocks(_gap_rows(question.mixture)):
        present = slice(None) if part.weights is None else part.weights > 0
        joints = gaps.log_joints(part.X, question.mixture.gaussians)[present]
        if not np.isfinite(joints.max(1)).all():
            raise ValueError(OVERFLOW)
        values = _FROM_JOINTS[question.kind](joints)
        if out is not None:
            out[part.first : part.first + len(values)] = values
        else:
            total += np.sum(values if part.weights is None else values * part.weights[present])
    return total


def _answer(question: Question, block: Block, out: np.ndarray | None = None) -> float:
    mixture, kind, X = question.mixture, question.kind, block.X
    gaussians = mixture.gaussians._replace(
        normalised=question.normalised, packings=question.packings
    )
    is_single = X.dtype.char == "f" and (out is None or out.dtype.char != "d")
    first_try = real_for(mixture, len(X), is_single and block.weights is None)
    for real in dict.fromkeys([first_try, "float64"]):
        into: dict[str, Any] = {}
        if out is not None:
            direct = kind == "labels" or out.dtype == real
            target = out if direct else np.empty(out.shape, real)
            into["labels" if kind == "labels" else "out"] = target
        total = sweep(X, block.weights, gaussians, _STAGES[kind], real=real, **into).log_likelihood
        if math.isfinite(total):
            if out is not None and target is not out:
                with np.errstate(over="ignore"):
                    out[...] = target
            return total
    if not check_values(X, question.names):
        raise ValueError(OVERFLOW)
    if question.refuses_gaps:
        refuse_gaps(question.refuses_gaps, X, question.names)
    return _answer_with_gaps(question, block, out)


def _rows(mixture: Mixture) -> int:
    return rows_for(row_work(mixture.means.shape, mixture.is_square))


def per_row(data: Source, question: Question, dtype: Any = np.float64) -> Any:
    """Labels or log densities (n,), or probabilities or log2 joints (n, K)."""
    shape = () if question.kind in ("labels", "densities") else question.mixture.weights.shape
    dtype = np.int64 if question.kind == "labels" else dtype
    return data.transform(partial(_answer, question), shape, dtype, _rows(question.mixture))


def total(data: Source, question: Question) -> float:
    """The weighted sum of log p(x_i), or of log p(x_i, its label)."""
    return float(data.reduce(partial(_answer, question), operator.add, _rows(question.mixture)))


def _impute(mixture: Mixture, names: Sequence[str] | None, block: Block, out: np.ndarray) -> None:
    """`out` is (n, 1, d) for the values, or (n, 2, d) with their standard deviations."""
    out[:, 0], out[:, 1:] = block.X, 0
    if not check_values(block.X, names):
        return
    rows = np.flatnonzero(np.isnan(block.X).any(1))
    X = block.X[rows]
    likelihood, (means, variances) = gaps.conditional_moments(X, mixture.gaussians)
    if not math.isfinite(likelihood):
        raise ValueError(OVERFLOW)
    out[rows, 0], out[rows, 1:] = np.where(np.isnan(X), means, X), np.sqrt(variances)[:, None]


def impute(data: Source, mixture: Mixture, with_std: bool) -> Any:
    """Shape (n, 1, d): rows with conditional means in their gaps; (n, 2, d) adds deviations."""
    function, dtype = partial(_impute, mixture, data.names), "f" if data.is_single else "d"
    return data.transform(function, (1 + with_std, data.d), dtype, _gap_rows(mixture))


def criterion(name: str, log_likelihood: float, weight: float, n_parameters: int) -> float:
    """AIC or BIC; or ICL, from the log-likelihood of the rows with their labels."""
    return -2 * log_likelihood + n_parameters * (2 if name == "aic" else math.log(weight))
