"""Greedy k-means++ and Lloyd's algorithm, drawing the random numbers that scikit-learn draws."""

import numpy as np

from .._data import Block, Source, sampling
from .._em import passes
from .._em.sweep import Pass, write_answers
from .._kernels import Program, Sizes, new, size_class, threads
from .._kernels.solver import lloyd
from .._model import Mixture

_MOST_BYTES = 256 << 20  # k-means keeps distances for each row, so it takes a sample above this


def kmeans(
    data: Source, size: int, random: np.random.RandomState, max_iter: int = lloyd.MOST_STEPS
) -> np.ndarray:
    """Centres of shape (K, d). With no iterations, they are the rows that k-means++ chooses."""
    most = max(_MOST_BYTES // 8 // (data.d + lloyd.n_trials(size) + 5), 2 * size)
    rows = sampling.everything(data) if data.survey.rows <= most else sampling.draw(data, most, 0)
    work = rows.n * lloyd.TALLY.row_work(size, rows.d)
    sizes = Sizes(rows.d, size, threads.workers_for(rows.n, work), n=size_class(rows.n))
    job = new(lloyd.KMeans, sizes)
    job.rows.point_at(rows.X, rows.weights, rows.survey.weight)
    job.random.given = random.random_sample(lloyd.n_uniforms(size))
    threads.launch(lloyd.cluster, work * (10 + max_iter), job, max_iter)
    if not job.is_finite:
        raise ValueError(passes.OVERFLOW)
    return job.centres.copy()


def assign(centres: Mixture, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance times a constant."""
    labels, peaks = np.empty(len(X), np.int64), np.empty(len(X))
    program = Program(centres.layout.density, lloyd.ASSIGN)
    write_answers(Pass(centres, program), Block(X), {"labels": labels, "peaks": peaks})
    return labels, np.negative(peaks, out=peaks)
