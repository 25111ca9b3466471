"""The 14 covariance models, the criteria and select()."""

import iris_reference
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from gmmfast import GaussianMixture, select
from gmmfast._search import grid

IRIS = load_iris().data


@pytest.mark.parametrize("name", iris_reference.MODELS)
def test_models_reach_the_reference(name):
    n_parameters, after_one_step, at_convergence = iris_reference.MODELS[name]

    def fit(**settings):
        model = GaussianMixture(3, covariance_type=name, reg_covar=0, **settings)
        return model.fit(IRIS, init_labels=iris_reference.START)

    assert_allclose(150 * fit(max_iter=0).score(IRIS), after_one_step, atol=1e-5, rtol=0)
    assert_allclose(150 * fit(tol=1e-12).score(IRIS), at_convergence, atol=1e-6, rtol=0)
    assert_allclose(fit().bic(IRIS), n_parameters * np.log(150) - 2 * at_convergence, atol=0.02)


@pytest.mark.parametrize("name", iris_reference.MODELS)
def test_constraints_survive_regularisation_weights_and_gaps(name):
    rng = np.random.default_rng(0)
    X = np.where(rng.random(IRIS.shape) < 0.05, np.nan, IRIS)
    model = GaussianMixture(3, covariance_type=name, reg_covar=0.05, random_state=0)
    covariances = naive.parameters(model.fit(X, sample_weight=rng.random(150)))[2]
    values = np.linalg.eigvalsh(covariances) if name[2] != "I" else covariances.diagonal(0, 1, 2)
    volumes = values.prod(1, keepdims=True) ** (1 / 4)
    for letter, part in zip(name, (volumes, values / volumes), strict=False):
        assert (np.ptp(part, axis=0).max() < 1e-8) == (letter != "V")
    assert np.allclose(covariances[0] @ covariances[1], covariances[1] @ covariances[0]) == (
        name[2] != "V"
    )
    assert_allclose(model.to_sklearn().score(IRIS), model.score(IRIS))
    again = GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_, name)
    assert_allclose(again.score(X), model.score(X))


def test_icl():
    model = GaussianMixture(3, random_state=0).fit(IRIS)
    resp = naive.responsibilities(IRIS, *naive.parameters(model))
    assert_allclose(model.icl(IRIS), model.bic(IRIS) - 2 * np.log(resp.max(1)).sum())


@pytest.mark.parametrize("seed", range(3))
def test_iris_winner(seed):
    result = select(load_iris(as_frame=True).data, random_state=seed)
    best, table = result.best_, pd.DataFrame(result.table_)
    assert (best.covariance_type, best.n_components) == iris_reference.BEST_BIC[:2]
    assert table.bic[0] == table.bic.min() <= iris_reference.BEST_BIC[2] + 1e-3
    assert_allclose(best.bic(load_iris(as_frame=True).data), table.bic[0])
    assert len(table) == 126 and (table.bic.isna() == (table.reason != "")).all()
    assert "VEV with 2 components" in repr(result) and not result.at_edge_


@pytest.mark.parametrize(
    ("sd", "d", "n"), [(1.5, 1, 1000), (1.0, 1, 3000), (3, 1, 500), (1.0, 2, 1000)]
)
def test_one_rounded_gaussian_is_one_component(sd, d, n):
    result = select(np.rint(np.random.default_rng(0).normal(20, sd, (n, d))), random_state=0)
    assert result.best_.n_components == 1


@pytest.mark.filterwarnings("ignore:The winner")
@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_weights_threads_and_criteria(criterion):
    X, times = naive.blobs(sizes=(60, 40), gap=6.0)[0], np.arange(100) % 3
    cells = [1, 2, 3], ["EII", "full"], criterion, 0
    weighted = select(X, *cells, sample_weight=times, n_jobs=1)
    repeated = select(np.repeat(X, times, axis=0), *cells)
    assert_allclose(weighted.table_[0][criterion], repeated.table_[0][criterion], rtol=1e-6)
    assert_allclose(getattr(weighted.best_, criterion)(X, times), weighted.table_[0][criterion])
    assert repr(select(X, *cells, sample_weight=times).table_) == repr(weighted.table_)


def test_large_data_gaps_and_the_edge(capsys):
    X = naive.blobs(sizes=(9000, 6000, 5000), gap=8.0)[0]
    X[::7, 0] = np.nan
    with pytest.warns(UserWarning, match="edge of the range"):
        result = select(X, range(1, 4), ["EII", "VVV"], random_state=0, progress=True)
    assert result.at_edge_ and result.best_.covariance_type == "EII"
    assert_allclose(result.best_.bic(X), result.table_[0]["bic"])
    assert "6/6" in capsys.readouterr().err


@pytest.mark.parametrize("reg_covar", ["auto", 0])
def test_cells_that_cannot_be_fitted_say_why(reg_covar):
    result = select(IRIS[:8], [1, 4, 20], ["VVV", "EII"], reg_covar=reg_covar, random_state=0)
    reasons = {(r["covariance_type"], r["n_components"]): r["reason"] for r in result.table_}
    assert "more components than rows" in reasons["EII", 20] and reasons["VVV", 4]


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        ("n_components", {"n_components": [0, 1]}),
        ("n_components", {"n_components": []}),
        ("covariance_types", {"covariance_types": ["XYZ"]}),
        ("criterion", {"criterion": "best"}),
        ("No model can be chosen", {"X": IRIS[::40], "n_components": 2, "covariance_types": "VVV"}),
    ],
)
def test_bad_arguments(message, settings):
    with pytest.raises(ValueError, match=message):
        select(**{"X": IRIS} | settings)


@pytest.mark.parametrize("d", [1, 2, 4])
def test_a_few_rows_of_noise_are_not_many_clusters(d):
    found = [
        select(np.random.default_rng(seed).normal(size=(15, d)), random_state=0).best_.n_components
        for seed in range(5)
    ]
    assert max(found) <= 3 and np.median(found) == 1


def test_a_few_rows_in_clear_clusters_are_found():
    X = naive.blobs(sizes=(5, 5, 5), gap=12.0)[0]
    assert select(X, random_state=0).best_.n_components == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_mass_of_zeros_is_one_component(seed):
    X, labels = naive.blobs(seed, (100, 100, 100), d=1, gap=8.0)
    best = select(X * (labels > 0)[:, None], random_state=0).best_
    assert best.n_components == 3 and best.collapsed_.sum() == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda X: np.c_[X, np.full(len(X), 5.0)],
        lambda X: np.c_[X, X.sum(1)],
        lambda X: np.c_[X, np.arange(len(X)) % 100 == 0],
        lambda X: X[np.random.default_rng(0).integers(len(X), size=len(X))],
    ],
    ids=["constant", "collinear", "flag", "repeated rows"],
)
def test_what_carries_no_clusters_adds_none(change):
    X = change(naive.blobs(sizes=(100, 100, 100), gap=6.0)[0])
    assert select(X, range(1, 7), random_state=0).best_.n_components == 3


@pytest.mark.parametrize("seed", range(3))
def test_the_winner_is_no_worse_than_any_plain_fit(seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(500, 4)) * [0.1, 0.1, 0.15, 2] + [0, 0.5, 1, 3])[
        np.arange(500), rng.integers(4, size=500)
    ][:, None]
    result = select(X, random_state=seed)
    plain = {k: GaussianMixture(k, random_state=0).fit(X).bic(X) for k in range(1, 6)}
    assert result.best_.bic(X) < min(plain.values()) + 0.5
    assert not result.table_[0]["screened"] and result.table_[0]["converged"]
    assert not any(row["converged"] and row["screened"] for row in result.table_)


def test_a_winner_that_has_not_converged_warns():
    with pytest.warns(ConvergenceWarning, match="winner"):
        result = select(naive.blobs(gap=2.5)[0], 3, "VVV", max_iter=1, random_state=0)
    assert not result.table_[0]["converged"]


def test_select_leaves_the_start_method_open(python):
    script = """
        import multiprocessing, gmmfast
        gmmfast.select([[0], [1], [3], [4], [9], [7]], [1])
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert python(script) == "None"


def test_cells_that_the_rows_cannot_determine_are_not_fitted():
    X = naive.blobs(sizes=(25, 25), d=20)[0]
    result = select(X, [1, 2, 3], ["EII", "VVV", "EEV", "EEE"], random_state=0)
    skipped = {
        (r["covariance_type"], r["n_components"]) for r in result.table_ if "rows" in r["reason"]
    }
    assert skipped == {("VVV", 3), ("EEV", 3)} and result.best_.n_components == 2


@pytest.mark.filterwarnings("ignore:The winner")
@pytest.mark.parametrize("turns", [False, True])
def test_a_slow_cell_is_skipped_only_if_it_cannot_win(turns):
    rng, (X, labels) = np.random.default_rng(0), naive.blobs(sizes=(500, 500), d=64, gap=300.0)
    for k in range(2 * turns):
        rows, axes = X[labels == k], np.linalg.qr(rng.normal(size=(64, 64)))[0]
        X[labels == k] = rows.mean(0) + (rows - rows.mean(0)) * np.geomspace(0.1, 9, 64) @ axes
    table = select(X, 2, ["EII", "EEV", "VVV"], random_state=0).table_
    rows = {row["covariance_type"]: row for row in table}
    assert table[0]["covariance_type"] == ("EEV" if turns else "EII")
    assert rows["EEV"]["reason"].startswith("out of reach") != turns


def test_a_small_grid_is_converged_whole_and_a_large_one_hides_what_is_not(monkeypatch):
    given = IRIS, range(1, 6), ["EII", "VVI", "EEE", "VEV"], "bic", 0
    table = select(*given).table_
    assert all(row["converged"] for row in table)
    for row in table:
        settings = {name: row[name] for name in ("n_components", "covariance_type")}
        assert row["bic"] < GaussianMixture(random_state=0, **settings).fit(IRIS).bic(IRIS) + 10
    monkeypatch.setattr(grid, "_CHEAP_WORK", 0)
    screened = [row["bic"] for row in select(*given).table_ if row["screened"]]
    assert screened and np.isnan(screened).all()


def test_the_table_and_the_summary_say_how_sure_the_labels_are():
    result = select(IRIS, 3, "VVV", random_state=0)
    chances, row, summary = (
        result.best_.predict_proba(IRIS),
        result.table_[0],
        result.best_.summary(IRIS),
    )
    labels = chances.argmax(1)
    want = 1 - entr(chances).sum() / (150 * np.log(3)), np.bincount(labels).min() / 150
    for found in row, summary.criteria:
        assert_allclose([found["entropy"], found["smallest_class"]], want)
    means = [chances[labels == k, k].mean() for k in range(3)]
    assert_allclose(
        [row["mean_posteriors"], [each["mean_posterior"] for each in summary.table]], [means] * 2
    )


def test_a_simpler_model_starts_from_the_winners_maximum():
    """A sample cannot tell the maxima of such overlapping clusters apart."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(8, 8)) * 0.75
    rows = centres[rng.integers(8, size=100_000)] + rng.normal(size=(100_000, 8))
    best = select(rows, random_state=0).best_
    assert (best.covariance_type, best.n_components) == ("EII", 8)


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_cells_that_a_sample_rules_out_would_not_have_won(criterion, monkeypatch):
    X = naive.blobs(sizes=(12_000, 8000, 400), gap=4.0)[0]
    given, fitted = (X, range(1, 5), ["EII", "VVI", "EEE", "VVV"], criterion, 0), []
    fit = grid.Grid._fitted
    monkeypatch.setattr(grid, "_CHEAP_WORK", 0)
    monkeypatch.setattr(grid.Grid, "_fitted", lambda *each: fitted.append(1) or fit(*each))
    quick, count = select(*given).table_[0], len(fitted)
    monkeypatch.setattr(grid, "_RULED_OUT", np.inf)
    assert select(*given).table_[0][criterion] == pytest.approx(quick[criterion], abs=0.5)
    assert count < len(fitted) - count
