"""Random rows of a mixture. Each block has its own generator, so threads change no draw."""

from functools import cache

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._kernels import threads
from .mixtures import Mixture

_BLOCK_ELEMENTS = 1 << 17  # which stay in the cache
_ROWS_PER_PRODUCT = 256  # that pay for a call
_WORK = 100  # multiply-adds that a draw takes as long as


def sample(
    mixture: Mixture, n: int, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows (n, d) and their components (n,), with -1 for noise."""
    size, d = mixture.means.shape
    X, labels = np.empty((n, d)), np.empty(n, int)
    shares = np.append(mixture.weights, mixture.noise if mixture.noise else [])
    is_square, seed = mixture.layout.is_square, random.randint(2**32, size=4, dtype="u4").tolist()
    step = max(_BLOCK_ELEMENTS // d, _ROWS_PER_PRODUCT * len(mixture.factors) * is_square, size)
    sds = None if is_square else np.ones((size, d)) / mixture.factors

    @cache
    def root(k: int) -> np.ndarray:
        """The precision is U U', so z inverse(U) has the covariance."""
        return np.ascontiguousarray(dtrtri(np.triu(mixture.factors[k]))[0])

    def fill(first: int) -> None:
        """Grouped by component, and then shuffled."""
        rng, out = np.random.Generator(np.random.SFC64([first, *seed])), X[first : first + step]
        counts = rng.multinomial(len(out), shares / shares.sum())
        own, ends = np.arange(size).repeat(counts[:size]), counts.cumsum().tolist()
        z, rows = rng.standard_normal(out=out)[: len(own)], np.empty(out.shape)
        gaussian = rows[: len(own)]
        if mixture.dof is not None:
            z /= np.sqrt(rng.chisquare(mixture.dof[own]) / mixture.dof[own])[:, None]
        if sds is not None:
            np.multiply(z, sds.take(own, 0, gaussian, "clip"), gaussian)
        for k in np.flatnonzero(counts[:size]).tolist() if is_square else ():
            part = slice(ends[k] - counts[k], ends[k])
            np.matmul(z[part], root(k % len(mixture.factors)), rows[part])
        gaussian += mixture.means.take(own, 0, z, "clip")  # any other mode copies
        if mixture.noise:
            low, high = mixture.box
            rows[len(own) :] = rng.uniform(low, high, (counts[size], d))
            own = np.append(own, np.full(counts[size], -1))
        order = rng.permutation(len(out))
        rows.take(order, 0, out, "clip")
        own.take(order, 0, labels[first : first + step], "clip")

    firsts = list(range(0, n, step))
    workers = threads.workers_for(len(firsts), _WORK * X.size)
    list(threads.each(fill, firsts, workers))
    return X, labels
