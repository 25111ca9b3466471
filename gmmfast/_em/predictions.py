"""Per-row answers from a mixture. Nothing of shape (n, K) exists unless it is the answer.

Values are not checked first: a NaN or an infinity makes the pass's likelihood non-finite, and
only then is the block looked at.
"""

import math
import operator
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.sources import Block, Output, Rows, Source, check_values, column_name
from .._kernels import gaps
from .._kernels import responsibilities as stages
from .._kernels.jit import Kernel
from .._kernels.plan import Program
from .._kernels.sweep import Packings, sweep
from .._model.mixture import Mixture
from .estep import real_for
from .passes import OVERFLOW


class Answer(NamedTuple):
    """The stages that follow the joints."""

    stages: tuple[Kernel, ...]
    per_component: bool = False
    is_label: bool = False


LABELS = Answer((stages.classify, stages.write_labels), is_label=True)
DENSITIES = Answer((stages.normalise, stages.write_densities))
PROBABILITIES = Answer((stages.normalise, stages.write_matrix), True)
JOINTS = Answer((stages.classify, stages.write_matrix), True)  # in bits
LIKELIHOOD = Answer((stages.normalise,))
LABELLED_LIKELIHOOD = Answer((stages.classify,))  # of the rows with their likeliest components


class Query(NamedTuple):
    mixture: Mixture
    answer: Answer
    names: Sequence[str] | None = None
    refuses_gaps: str | None = None  # the name of what does
    normalised: bool = True
    packings: Packings | None = None


def refuse_gaps(who: str, X: np.ndarray | None = None, names: Sequence[str] | None = None) -> None:
    where = "" if X is None else f" in {column_name(int(np.isnan(X).any(0).argmax()), names)}"
    raise ValueError(f"Input X contains NaN{where}. {who} does not accept missing values.")


def _programs(query: Query, block: Block, is_single: bool) -> Iterator[Program]:
    """The quickest first. Each is tried only if the one before gave no finite likelihood."""
    layout, steps = query.mixture.layout, query.answer.stages
    if is_single and block.weights is None and real_for(query.mixture, len(block.X)) == "float32":
        yield Program(layout.density, steps, None, "float32")
    yield Program(layout.density, steps)
    if check_values(block.X, query.names):
        if query.refuses_gaps:
            refuse_gaps(query.refuses_gaps, block.X, query.names)
        yield Program(layout.row_wise[0], steps)


def _sweep(query: Query, program: Program, block: Block, out: np.ndarray | None) -> float:
    gaussians = query.mixture.gaussians(query.normalised)._replace(packings=query.packings)
    into = {"labels" if query.answer.is_label else "out": out}
    return sweep(block.X, block.weights, gaussians, program, None, **into).log_likelihood


def _answer(query: Query, block: Block, out: np.ndarray | None = None) -> float:
    is_single = block.X.dtype.char == "f" and (out is None or out.dtype.char != "d")
    for program in _programs(query, block, is_single):
        is_direct = out is None or query.answer.is_label or out.dtype == program.real
        target = out if out is None or is_direct else np.empty(out.shape, program.real)
        if math.isfinite(total := _sweep(query, program, block, target)):
            if out is not None and not is_direct:
                with np.errstate(over="ignore"):
                    out[...] = target
            return total
    raise ValueError(OVERFLOW)


def per_row(data: Source, query: Query, dtype: str = "float64") -> np.ndarray:
    """Of shape (n,), or (n, K) for an answer for each component."""
    shape = query.mixture.weights.shape if query.answer.per_component else ()
    output = Output(shape, "int64" if query.answer.is_label else dtype)
    return data.transform(partial(_answer, query), output, sys.maxsize)


def of_rows(X: np.ndarray, mixture: Mixture, answer: Answer) -> np.ndarray:
    return per_row(Rows(X), Query(mixture, answer))


def total(data: Source, query: Query) -> float:
    """The weighted sum of the answer's log-likelihoods."""
    return float(data.reduce(partial(_answer, query), operator.add, sys.maxsize))


def _impute(query: Query, block: Block, out: np.ndarray) -> None:
    """`out` is (n, 1, d) for the values, or (n, 2, d) with their standard deviations."""
    out[:, 0], out[:, 1:] = block.X, 0
    if not check_values(block.X, query.names):
        return
    rows, layout = np.flatnonzero(np.isnan(block.X).any(1)), query.mixture.layout
    X, found = block.X[rows], np.zeros((len(rows), 2, block.X.shape[1]))
    steps = stages.normalise, gaps.FULL_IMPUTE if layout.is_square else gaps.DIAGONAL_IMPUTE
    if not math.isfinite(_sweep(query, Program(layout.row_wise[0], steps), Block(X), found)):
        raise ValueError(OVERFLOW)
    out[rows, 0], out[rows, 1:] = np.where(np.isnan(X), found[:, 0], X), np.sqrt(found[:, 1:])


def impute(data: Source, query: Query, with_std: bool) -> np.ndarray:
    """Shape (n, 1, d): rows with conditional means in their gaps; (n, 2, d) adds deviations."""
    output = Output((1 + with_std, data.d), "float32" if data.is_single else "float64")
    return data.transform(partial(_impute, query), output, max(64, (1 << 19) // data.d))


def criterion(name: str, log_likelihood: float, weight: float, n_parameters: int) -> float:
    """AIC or BIC; or ICL, from the log-likelihood of the rows with their labels."""
    return -2 * log_likelihood + n_parameters * (2 if name == "aic" else math.log(weight))


def answer_for(criterion: str) -> Answer:
    return LABELLED_LIKELIHOOD if criterion == "icl" else LIKELIHOOD
