"""Seeded fits over shapes, sources and combined options, against what must hold for all of them.

`GMMFAST_SEEDS=1000:5000` tries others.
"""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gmmfast import GaussianMixture
from gmmfast._em import MODELS

SEEDS = range(*map(int, os.environ.get("GMMFAST_SEEDS", "0:200").split(":")))
pytestmark = [pytest.mark.stops_early, pytest.mark.filterwarnings("ignore::UserWarning")]


class Case:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        d, self.size = rng.choice([1, 2, 3, 8, 20]), rng.choice([1, 2, 3, 6])
        n = rng.choice([12, 40, 150, 600])
        self.labels = rng.permutation(n) % self.size
        X = rng.normal(size=(self.size, d))[self.labels] * rng.choice([1, 6, 1e4])
        X += rng.standard_t(rng.choice([3, 99]), (n, d))
        X = X.round() if rng.random() < 0.2 else X
        ties = np.random.default_rng([seed, 1])
        if ties.random() < 0.3:
            X = ties.choice(
                [X.clip(0), X * (ties.random(X.shape) < 0.3), np.eye(d)[self.labels % d]]
            )
        X[:, -1] = rng.choice(
            [X[:, -1], X[:, 0] * 2, X[:, 0] > 1, X[:, 0] * 0], p=[0.7, *[0.1] * 3]
        )
        units = 10.0 ** rng.integers(-4, 5, d) if rng.random() < 0.3 else np.ones(d)
        self.X = (X * units).astype("f4" if rng.random() < 0.25 else "f8")
        if rng.random() < 0.2:
            self.X[2:][rng.random((n - 2, d)) < 0.1] = np.nan
        options = {"noise": "uniform", "prior": "default", "fixed": {"means": {0: self.X[0]}}}
        self.settings = {name: value for name, value in options.items() if rng.random() < 0.25}
        self.settings |= {"covariance_type": rng.choice(list(MODELS)), "random_state": seed}
        self.settings["init_params"] = rng.choice(["auto", "auto", "kmeans", "random", "k-means++"])
        extras = {
            "labels": np.where(rng.random(n) < 0.1, self.labels, -1),
            "error_covariances": rng.random((n, d)) * (rng.random((n, 1)) < 0.7) * units**2,
        }
        self.extras = {name: values for name, values in extras.items() if rng.random() < 0.2}

    def fit(self, X=None, extras=None, **settings):
        model = GaussianMixture(self.size, **{"max_iter": 30} | self.settings | settings)
        return model.fit(self.X if X is None else X, **extras or self.extras)


@pytest.mark.parametrize("seed", SEEDS)
def test_valid_input_fits_and_the_record_rises(seed):
    case = Case(seed)
    if case.rng.random() < 0.4:
        spread = case.rng.choice([1, 6])
        case.extras["sample_weight"] = 1 + case.rng.lognormal(0, spread, len(case.X))
    model = case.fit()
    assert np.isfinite(model.score(case.X)) and np.isfinite(model.covariances_).all()
    assert np.diff(model.lower_bounds_).min(initial=0) >= -1e-9 * abs(model.lower_bound_)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("kind", ["EVE", "tied"])
def test_the_automatic_regulariser_never_meets_a_singular_covariance(kind, seed):
    case = Case(seed)
    X = case.X[: max(case.size, case.rng.choice([3, 8, 1000]))]
    X = np.c_[X, X[:, :1] > 0, X[:, :1] <= 0, X[:, ::-1]]
    settings = {name: case.settings[name] for name in case.settings.keys() - {"fixed"}}
    model = GaussianMixture(case.size, **settings | {"covariance_type": kind, "max_iter": 30})
    assert np.isfinite(model.fit(X).score(X))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_weights_are_repeats(seed):
    case = Case(seed)
    times = case.rng.integers(1, 4, len(case.X))
    extras = case.extras | {"init_labels": case.labels}
    X = np.where(np.isnan(case.X), case.X[0], case.X)  # a start fills gaps without the weights
    weighted = case.fit(X, extras | {"sample_weight": times}, max_iter=2)
    extras = {name: values.repeat(times, 0) for name, values in extras.items()}
    repeated = case.fit(X.repeat(times, 0), extras, max_iter=2)
    assert_allclose(weighted.lower_bound_, repeated.lower_bound_, 1e-4, 1e-4)


@pytest.mark.parametrize("seed", SEEDS[1::2])
def test_every_container_gives_one_answer(seed, tmp_path):
    case = Case(seed)
    extras, X = case.extras | {"init_labels": case.labels}, case.X
    np.save(tmp_path / "rows.npy", X)
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    forms = pd.DataFrame(X), masked, list(masked), np.load(tmp_path / "rows.npy", mmap_mode="r")
    bounds = [case.fit(rows, extras, max_iter=2).lower_bound_ for rows in (X, *forms)]
    assert_allclose(bounds, bounds[0], 1e-4, 1e-4)
