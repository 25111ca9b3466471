"""Filling the kernel cache ahead of time."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._kernels.passes import plan
from .._kernels.solver import merges
from .._kernels.threads import team
from .bayesian import BayesianGaussianMixture
from .gaussian import GaussianMixture
from .many import fit_many
from .student import StudentMixture


def precompile(dtypes: Iterable[Any] = ("float64", "float32", "int64", "uint8")) -> None:
    """Compile every kernel now and store it in the cache, where the install did not.

    The cache serves only CPUs of the same model, unless ``NUMBA_CPU_NAME`` and
    ``NUMBA_CPU_FEATURES`` are set alike for the build and the runs.

    Parameters
    ----------
    dtypes : iterable of dtype, default=("float64", "float32", "int64", "uint8")
        Of the data that will be used.
    """
    # What threads need, though this machine may have one core.
    team.take.address(), team.assist.address(), team.share_items.address()
    merges.price_pairs.address()  # few fits make this move
    random = np.random.RandomState(0)
    rows = random.uniform(0, 50, (12_000, 3)) + 50 * random.randint(2, size=(12_000, 1))
    with warnings.catch_warnings(action="ignore"):
        fit_many(sets := rows[:200].reshape(2, -1, 3)).predict(sets)
        GaussianMixture().fit(sets[0]).bootstrap(sets[0], 2)
        GaussianMixture().fit(wide := rows.reshape(-1, 90)).predict(wide[:1])
        GaussianMixture(2).fit(wide[:50])
        StudentMixture(2, max_iter=2).fit(sets[0]).merge(sets[0], 1)
        BayesianGaussianMixture(n_components=2).fit(sets[0]).predict(sets[0])
        GaussianMixture(2, init_params="kmeans", max_iter=1).fit(np.tile(rows, (2, 1)))
        for dtype in map(np.dtype, dtypes):
            X = rows.astype(dtype)
            plan.compile_for_large_passes("float32" if dtype.char == "f" else "float64")
            gappy = np.where(rows < 1, np.nan, rows)[:200]
            StudentMixture(max_iter=1).fit(X).predict(X)
            GaussianMixture(2, max_iter=1).fit(X[:50])  # small data is always fitted in float64
            for kind in "full", "tied", "diag", "spherical", "VVE":
                for init in "auto", "random":
                    model = GaussianMixture(2, covariance_type=kind, init_params=init, max_iter=4)
                    model.fit(X).predict(X), model.predict_proba(X), model.score_samples(X)
                model.fit(gappy).impute(gappy)
            model = GaussianMixture(2, max_iter=2, noise="uniform")
            for kind in "diag", "full":
                model.set_params(covariance_type=kind).fit(X[:200], error_covariances=rows[:200])
                model.impute(X[:200], error_covariances=rows[:200])
            model.fit(np.tile(X, (4, 1)), labels=np.resize([0, -1, -1], 4 * len(X)))
