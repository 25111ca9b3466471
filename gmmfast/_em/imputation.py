"""The true values behind gaps and measurement errors: their moments, and random draws."""

import math
from functools import partial

import numpy as np

from .._data import ERRORS, Block, Source, check_values
from .._data.errors import variances
from .._data.sources import Output
from .._kernels import Program
from .._kernels.passes import responsibilities as stages
from .._model import queries
from .._model.draws import sample
from . import predictions
from .estep import deconvolving
from .passes import OVERFLOW
from .predictions import Query

_BLOCK_ELEMENTS = 1 << 19  # bounds the temporary arrays


def _is_unsure(block: Block) -> np.ndarray:
    return np.isnan(block.X) | (variances(block) > 0)


def _chances(query: Query, block: Block) -> np.ndarray:
    """The responsibilities, with any noise's last."""
    chances = np.empty((len(block.X), len(query.mixture.weights) + bool(query.mixture.noise)))
    predictions.on_block(query, block, chances)
    return chances


def _of_gaussians(query: Query, block: Block) -> np.ndarray:
    """Means and variances (n, 2, d), without any noise. They hold only where a value is unsure."""
    layout, found = query.mixture.layout, np.zeros((len(block.X), 2, block.X.shape[1]))
    density, _, last = layout.row_wise
    if ERRORS in block.extras:
        density, _, last = deconvolving(layout, block.extras[ERRORS].ndim)
    answer = predictions.Answer((stages.normalise, last), "imputed")
    program = Program(density, answer.stages)
    if not math.isfinite(predictions.run(query._replace(answer=answer), program, block, found)):
        raise ValueError(OVERFLOW)
    return found


def _blend_noise(query: Query, block: Block, found: np.ndarray) -> None:
    """Noise learns nothing of a gap, and takes an observed value at its word."""
    (low, high) = query.mixture.box
    is_gap = np.isnan(block.X)
    chance = _chances(query, block)[:, -1:]
    step = np.where(is_gap, (low + high) / 2, block.X) - found[:, 0]
    spread = np.where(is_gap, (high - low) ** 2 / 12, variances(block))
    found[:, 0] += chance * step
    found[:, 1] = (1 - chance) * (found[:, 1] + chance * step**2) + chance * spread


def _unsure_rows(query: Query, block: Block) -> np.ndarray:
    if not check_values(block.X, query.names) and ERRORS not in block.extras:
        return np.empty(0, int)
    return np.flatnonzero(_is_unsure(block).any(1))


def _moments(query: Query, block: Block, out: np.ndarray) -> None:
    out[:, 0], out[:, 1:] = block.X, 0
    if not len(rows := _unsure_rows(query, block)):
        return
    found = _of_gaussians(query, part := block.rows(rows))
    is_unsure = _is_unsure(part)
    if query.mixture.noise:
        _blend_noise(query, part, found)
    out[rows, 0] = np.where(is_unsure, found[:, 0], part.X)
    out[rows, 1:] = np.sqrt(np.maximum(found[:, 1:], 0)) * is_unsure[:, None]


def moments(data: Source, query: Query, with_std: bool) -> np.ndarray:
    """Shape (n, 1, d): the posterior means; (n, 2, d) adds their standard deviations."""
    output = Output((1 + with_std, data.d), "float32" if data.is_single else "float64")
    return data.transform(partial(_moments, query), output, max(64, _BLOCK_ELEMENTS // data.d))


def _drawn_errors(block: Block, n_draws: int, random: np.random.RandomState) -> np.ndarray:
    """(n, n_draws, d). The errors of gaps are not read."""
    is_read, errors = ~np.isnan(block.X), block.extras[ERRORS]
    if errors.ndim == 3:
        is_read = is_read[:, None] & is_read[:, :, None]
    z = random.standard_normal((len(block.X), n_draws, block.X.shape[1]))
    return queries.correlated(z, np.where(is_read, errors, 0))


def _draws(query: Query, random: np.random.RandomState, block: Block, out: np.ndarray) -> None:
    """A component first. Then with z from it, and an error e, z + E[x - z | observed - z - e] has
    the conditional distribution (Matheron's rule): the kernel for means serves for draws."""
    out[:] = block.X[:, None]
    mixture = query.mixture
    if not len(rows := _unsure_rows(query, block)):
        return
    part, n_draws = block.rows(rows), out.shape[1]
    ends = _chances(query, part).cumsum(1)[:, None]
    labels = (random.random_sample((len(rows), n_draws, 1)) * ends[..., -1:] > ends).sum(2)
    seen = np.repeat(part.X[:, None].astype(float), n_draws, 1)
    if ERRORS in part.extras:
        seen -= _drawn_errors(part, n_draws, random)
    for k in np.unique(labels).tolist():
        i, j = np.nonzero(labels == k)
        if mixture.noise and k == len(mixture.weights):
            low, high = mixture.box
            uniform = random.uniform(low, high, seen[i, j].shape)
            seen[i, j] = np.where(np.isnan(seen[i, j]), uniform, seen[i, j])
            continue
        centred = queries.centred_component(mixture, k)
        z = sample(centred, len(i), random)[0] + mixture.means[k]
        gap = part.rows(i)._replace(X=seen[i, j] - z)
        seen[i, j] = z + _of_gaussians(Query(centred, query.answer), gap)[:, 0]
    out[rows] = np.where(_is_unsure(part)[:, None], seen, part.X[:, None])


def draws(data: Source, query: Query, n_draws: int, random: np.random.RandomState) -> np.ndarray:
    """Shape (n, n_draws, d), for an ordered source."""
    output = Output((n_draws, data.d), "float32" if data.is_single else "float64")
    width = n_draws * max(data.d ** (data.extras.get(ERRORS, 2) - 1), len(query.mixture.weights))
    return data.transform(
        partial(_draws, query, random), output, max(1, 8 * _BLOCK_ELEMENTS // width)
    )
