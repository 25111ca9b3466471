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

from .._data.sources import ERRORS, Block, Output, Rows, Source, check_values, column_name
from .._data.sources import LABELS as KNOWN
from .._kernels import gaps
from .._kernels import responsibilities as stages
from .._kernels.jit import Kernel
from .._kernels.plan import Program
from .._kernels.sweep import Packings, sweep
from .._model.mixture import Mixture, Noise
from .estep import deconvolving, real_for, stages_for
from .passes import OVERFLOW, fields_of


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
    layout, has_noise = query.mixture.layout, query.mixture.noise is not None
    steps = stages_for(has_noise, KNOWN in block.extras, query.answer.stages)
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
        yield Program(layout.row_wise[0], steps)


def _sweep(query: Query, program: Program, block: Block, out: np.ndarray | None) -> float:
    gaussians = query.mixture.gaussians(query.normalised)._replace(packings=query.packings)
    into = {"labels" if query.answer.is_label else "out": out, **fields_of(block)}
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
            if out is not None and query.answer.is_label and query.mixture.noise:
                out[out == len(query.mixture.weights)] = -1
            return total
    raise ValueError(OVERFLOW)


def per_row(data: Source, query: Query, dtype: str = "float64") -> np.ndarray:
    """Of shape (n,), or (n, K) for an answer for each component; any noise comes last."""
    size = len(query.mixture.weights) + (query.mixture.noise is not None)
    shape = (size,) if query.answer.per_component else ()
    output = Output(shape, "int64" if query.answer.is_label else dtype)
    return data.transform(partial(_answer, query), output, sys.maxsize)


def of_rows(X: np.ndarray, mixture: Mixture, answer: Answer) -> np.ndarray:
    return per_row(Rows(X), Query(mixture, answer))


def total(data: Source, query: Query) -> float:
    """The weighted sum of the answer's log-likelihoods."""
    return float(data.reduce(partial(_answer, query), operator.add, sys.maxsize))


def _with_noise(query: Query, noise: Noise, block: Block, found: np.ndarray) -> None:
    """Blend the Gaussians' means and variances (n, 2, d) with the noise's, which learns nothing of
    a gap, and takes an observed value at its word."""
    chances = np.empty((len(block.X), len(query.mixture.weights) + 1))
    _answer(query, block, chances)
    (low, high), is_gap, chance = noise.bounds, np.isnan(block.X), chances[:, -1:]
    errors = block.extras.get(ERRORS, np.zeros((1, 1)))
    variances = errors.diagonal(0, 1, 2) if errors.ndim == 3 else errors
    step = np.where(is_gap, (low + high) / 2, block.X) - found[:, 0]
    spread = np.where(is_gap, (high - low) ** 2 / 12, variances)
    found[:, 0] += chance * step
    found[:, 1] = (1 - chance) * (found[:, 1] + chance * step**2) + chance * spread


def _impute(query: Query, block: Block, out: np.ndarray) -> None:
    """`out` is (n, 1, d) for the values, or (n, 2, d) with their standard deviations."""
    out[:, 0], out[:, 1:], layout = block.X, 0, query.mixture.layout
    if not check_values(block.X, query.names) and ERRORS not in block.extras:
        return
    is_unsure = np.isnan(block.X)
    density, last = (
        layout.row_wise[0],
        gaps.FULL_IMPUTE if layout.is_square else gaps.DIAGONAL_IMPUTE,
    )
    if (errors := block.extras.get(ERRORS)) is not None:
        is_unsure |= (errors.diagonal(0, 1, 2) if errors.ndim == 3 else errors) > 0
        density, _, last = deconvolving(layout, errors.ndim)
    if not len(rows := np.flatnonzero(is_unsure.any(1))):
        return
    part, found = block.rows(rows), np.zeros((len(rows), 2, block.X.shape[1]))
    if not math.isfinite(_sweep(query, Program(density, (stages.normalise, last)), part, found)):
        raise ValueError(OVERFLOW)
    if query.mixture.noise:
        _with_noise(query, query.mixture.noise, part, found)
    out[rows, 0] = np.where(is_unsure[rows], found[:, 0], part.X)
    out[rows, 1:] = np.sqrt(np.maximum(found[:, 1:], 0)) * is_unsure[rows, None]


def impute(data: Source, query: Query, with_std: bool) -> np.ndarray:
    """Shape (n, 1, d): the posterior means of gaps and of values with errors; (n, 2, d) adds their
    deviations."""
    output = Output((1 + with_std, data.d), "float32" if data.is_single else "float64")
    return data.transform(partial(_impute, query), output, max(64, (1 << 19) // data.d))


def criterion(name: str, log_likelihood: float, weight: float, n_parameters: int) -> float:
    """AIC or BIC; or ICL, from the log-likelihood of the rows with their labels."""
    return -2 * log_likelihood + n_parameters * (2 if name == "aic" else math.log(weight))


def answer_for(criterion: str) -> Answer:
    return LABELLED_LIKELIHOOD if criterion == "icl" else LIKELIHOOD
