"""Per-row answers from a mixture. Nothing of shape (n, K) exists unless it is the answer.

Values are not checked first: a NaN or an infinity makes the pass's likelihood non-finite, and
only then is the block looked at.
"""

import math
import operator
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data import ERRORS, Block, Rows, Source, check_values
from .._data import LABELS as KNOWN
from .._data.sources import Output, column_name
from .._kernels import Program
from .._kernels.compiler.jit import Kernel
from .._kernels.passes import responsibilities as stages
from .._model import Mixture, univariate
from .estep import deconvolving, real_for, stages_for
from .passes import OVERFLOW
from .sweep import Packings, Pass, write_answers


class Answer(NamedTuple):
    """The stages that follow the joints."""

    stages: tuple[Kernel, ...]
    output: str = ""  # the field of `Outputs` that they write

    @property
    def is_label(self) -> bool:
        return self.output == "labels"


LABELS = Answer((stages.classify, stages.write_labels), "labels")
DENSITIES = Answer((stages.normalise, stages.write_densities), "log_densities")
PROBABILITIES = Answer((stages.normalise, stages.write_matrix), "by_component")
JOINTS = Answer((stages.classify, stages.write_matrix), "by_component")  # in bits
LIKELIHOOD = Answer((stages.normalise,))
LABELLED_LIKELIHOOD = Answer((stages.classify,))  # of the rows with their likeliest components


class Query(NamedTuple):
    mixture: Mixture
    answer: Answer
    names: Sequence[str] | None = None
    refuses_gaps: str | None = None  # the name of what does
    packings: Packings | None = None


def refuse_gaps(who: str, X: np.ndarray | None = None, names: Sequence[str] | None = None) -> None:
    where = "" if X is None else f" in {column_name(int(np.isnan(X).any(0).argmax()), names)}"
    raise ValueError(f"Input X contains NaN{where}. {who} does not accept missing values.")


def _programs(query: Query, block: Block, is_single: bool) -> Iterator[Program]:
    """The quickest first. Each is tried only if the one before gave no finite likelihood."""
    layout, has_noise = query.mixture.layout, query.mixture.noise > 0
    has_tails = query.mixture.dof is not None and not query.mixture.gives_distances
    steps = stages_for(has_noise, KNOWN in block.extras, query.answer.stages, has_tails)
    # With noise or errors, a bad value can have a finite likelihood.
    has_gaps = (has_noise or ERRORS in block.extras) and check_values(block.X, query.names)
    if ERRORS not in block.extras and not has_gaps:
        if (
            is_single
            and block.weights is None
            and real_for(query.mixture, len(block.X)) == "float32"
        ):
            yield Program(layout.density, steps, None, "float32")
        yield Program(layout.density, steps)
        has_gaps = check_values(block.X, query.names)
    if has_gaps and query.refuses_gaps:
        refuse_gaps(query.refuses_gaps, block.X, query.names)
    if ERRORS in block.extras:
        yield Program(deconvolving(layout, block.extras[ERRORS].ndim).density, steps)
    elif has_gaps:
        yield Program(layout.row_wise.density, steps)


def run(query: Query, program: Program, block: Block, out: np.ndarray | None) -> float:
    """As `on_block`, with this program alone."""
    task = Pass(query.mixture, program, packings=query.packings)
    return write_answers(task, block, {} if out is None else {query.answer.output: out})


def on_block(query: Query, block: Block, out: np.ndarray | None = None) -> float:
    """Fill `out` with the answer, and return the log-likelihood."""
    is_single = block.X.dtype.char == "f" and (out is None or out.dtype.char != "d")
    for program in _programs(query, block, is_single):
        is_direct = out is None or query.answer.is_label or out.dtype == program.real
        target = out if out is None or is_direct else np.empty(out.shape, program.real)
        if math.isfinite(total := run(query, program, block, target)):
            if out is not None and not is_direct:
                with np.errstate(over="ignore"):
                    out[...] = target
            if out is not None and query.answer.is_label and query.mixture.noise:
                out[out == len(query.mixture.weights)] = -1
            return total
    raise ValueError(OVERFLOW)


def per_row(data: Source, query: Query, dtype: str = "float64") -> np.ndarray:
    """Of shape (n,), or (n, K) for an answer for each component; any noise comes last."""
    size = len(query.mixture.weights) + (query.mixture.noise > 0)
    shape = (size,) if query.answer.output == "by_component" else ()
    output = Output(shape, "int64" if query.answer.is_label else dtype)
    return data.transform(partial(on_block, query), output, sys.maxsize)


def of_rows(X: np.ndarray, mixture: Mixture, answer: Answer) -> np.ndarray:
    return per_row(Rows(X), Query(mixture, answer))


def total(data: Source, query: Query) -> float:
    """The weighted sum of the answer's log-likelihoods."""
    return float(data.reduce(partial(on_block, query), operator.add, sys.maxsize))


def thresholds(mixture: Mixture) -> np.ndarray:
    """For one column: the crossings with different labels on their two sides."""
    if not len(points := univariate.crossings(mixture)):
        return points
    step = np.abs(points).max() * 1e-3 + mixture.deviations().max()
    between = np.concatenate(
        [points[:1] - step, (points[:-1] + points[1:]) / 2, points[-1:] + step]
    )
    return points[np.diff(of_rows(between[:, None], mixture, LABELS)) != 0]


CRITERIA = "aic", "bic", "icl"


def criterion(name: str, log_likelihood: Any, weight: Any, n_parameters: int) -> Any:
    """Return AIC or BIC; or ICL, from the log-likelihood of the rows with their labels."""
    return -2 * log_likelihood + n_parameters * (2.0 if name == "aic" else np.log(weight))


def answer_for(criterion: str) -> Answer:
    return LABELLED_LIKELIHOOD if criterion == "icl" else LIKELIHOOD
