import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from gmmfast import BayesianGaussianMixture, GaussianMixture, select

X, LABELS = naive.blobs(sizes=(1500, 1000, 500), d=3, gap=4.0)
CHUNKS = ((700, 0, 1, 1299, 1000), (2, 1))


def started(layout="full", **settings):
    start = naive.random_mixture(np.random.default_rng(0), 3, 3, layout, spread=2)
    return GaussianMixture(
        **{"tol": 0, "max_iter": 6} | settings, **naive.start_from(*start, layout)
    )


def assert_same(got, want):
    naive.assert_same_mixture(naive.parameters(got), naive.parameters(want), 1e-10)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.stops_early
def test_the_in_memory_answer(layout, gaps):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random(X.shape) < 0.1 * gaps, np.nan, X)
    weights = rng.integers(3, size=3000)
    got = started(layout).fit(
        da.from_array(rows, CHUNKS), sample_weight=da.from_array(weights, 450)
    )
    assert_same(got, started(layout).fit(rows, sample_weight=weights))


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random_from_data"])
@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.stops_early
def test_starts(cls, init):
    def fit(rows, **arguments):
        return cls(n_components=3, init_params=init, tol=0, max_iter=3, random_state=0).fit(
            rows, **arguments
        )

    assert_same(fit(da.from_array(X, CHUNKS)), fit(X))
    assert_same(fit(da.from_array(X, CHUNKS), init_labels=LABELS), fit(X, init_labels=LABELS))


@pytest.mark.stops_early
def test_schedulers_give_the_same_bits():
    fits = []
    for scheduler in "synchronous", "threads":
        with dask.config.set(scheduler=scheduler):
            model = GaussianMixture(3, init_params="random", max_iter=4, random_state=0)
            fits.append(model.fit(da.from_array(X, (100, 3))).covariances_)
    assert_array_equal(*fits)


def test_sorted_data_and_select():
    rows, labels = naive.blobs(sizes=(30_000, 20_000, 40))
    lazy = da.from_array(rows[np.argsort(labels)], (7000, 2))
    assert (
        naive.mislabelled(labels, GaussianMixture(3, random_state=0).fit(lazy).predict(rows)) == 0
    )
    assert select(lazy, range(2, 5), "EII", random_state=0).best_.n_components == 3


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.stops_early
def test_predictions_are_lazy_with_unknown_lengths(is_frame):
    rows = np.where(np.arange(X.size).reshape(X.shape) % 17 == 0, np.nan, X)
    kept, lazy = ~(rows[:, 0] > 3), da.from_array(rows, CHUNKS)
    lazy, local = lazy[~(lazy[:, 0] > 3)], rows[kept]
    if is_frame:
        local = pd.DataFrame(rows, columns=list("abc")).astype({"c": "Float64"})
        lazy, local = dd.from_pandas(local, 4), local[kept]
        lazy = lazy[~(lazy.a > 3)]
    model = started().fit(lazy)
    assert_same(model, started().fit(local))
    assert_allclose(model.bic(lazy), model.bic(local))
    for method in model.predict, model.predict_proba, model.score_samples, model.impute:
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
            answer = method(lazy)
        assert_allclose(answer.compute(), method(local), atol=1e-12)
    if is_frame:
        assert answer.compute().index.equals(local.index)


@pytest.mark.stops_early
def test_bad_values_in_a_late_block():
    rows = X.copy()
    rows[-1, 2] = np.inf
    model, frame = started().fit(X), dd.from_pandas(pd.DataFrame(rows, columns=list("abc")), 5)
    with pytest.raises(ValueError, match="infinity in column 'c'"):
        model.fit(frame)
    with pytest.raises(ValueError, match="infinity in column 2"):
        model.predict(da.from_array(rows, 500)).compute()
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(da.from_array(X, 500), sample_weight=np.r_[np.ones(2999), -1])
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(frame[frame.a > 1e9])


@pytest.mark.stops_early
def test_a_cluster_survives_a_killed_worker():
    want, local = started().fit(X), "127.0.0.1"
    addresses = {"dashboard_address": f"{local}:0", "worker_dashboard_address": f"{local}:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, host=local, **addresses
        ) as cluster,
        Client(cluster) as client,
    ):
        lazy = da.from_array(X, (400, 3))
        calm = started().fit(lazy)
        assert_same(calm, want)
        assert_array_equal(calm.predict(lazy).compute(), want.predict(X))
        victim, killed = next(iter(client.run(os.getpid).values())), []

        def kill_at_the_third(iteration, change):
            if iteration == 3:
                killed.append(os.kill(victim, signal.SIGKILL))

        model = started(verbose=1)
        model._print_verbose_msg_iter_end = kill_at_the_third
        assert_array_equal(model.fit(lazy).covariances_, calm.covariances_)
        assert len(killed) == 1


@pytest.mark.stops_early
def test_masks_scalar_weights_and_later_edits():
    masked = np.ma.masked_greater(X, 5)
    model = started().fit(da.from_array(masked, (500, 3)), sample_weight=2.0)
    assert_same(model, started().fit(masked, sample_weight=2.0))
    want, lazy = model.score_samples(X), model.score_samples(da.from_array(X))
    model.means_ += 5
    assert_allclose(lazy.compute(), want)


@pytest.mark.parametrize("weighted", [False, True])
def test_default_settings_do_not_depend_on_the_blocks(weighted):
    rows = naive.blobs(sizes=(15_000, 10_000, 5000), d=3, gap=4.0)[0]
    weights = np.random.default_rng(0).random(len(rows)) if weighted else None
    for tol, agreement in (1e-6, 1e-10), ("auto", 1e-7):  # extrapolation magnifies rounding
        got, want = (
            naive.parameters(started(tol=tol, max_iter=1000).fit(each, sample_weight=weights))
            for each in (da.from_array(rows, (4321, 3)), rows)
        )
        naive.assert_same_mixture(got, want, agreement)


REORDERED = {
    "shuffled": lambda frame, _: frame.shuffle("key"),
    "sorted": lambda frame, _: frame.sort_values("key"),
    "merged": lambda frame, _: frame.merge(dd.from_dict({"key": range(9)}, 3), on="key"),
    "parquet": lambda frame, folder: frame.to_parquet(folder) or dd.read_parquet(folder),
}


@pytest.mark.parametrize("how", REORDERED)
@pytest.mark.stops_early
def test_the_columns_of_a_frame_stay_beside_each_other(how, tmp_path):
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    frame = frame.assign(key=frame.index % 9, w=np.exp(X[:, 2]) / 99, label=LABELS)
    frame.loc[::7, "b"] = np.nan
    lazy, columns = REORDERED[how](dd.from_pandas(frame, 6), tmp_path), ["a", "b"]
    got, want = (
        GaussianMixture(3, tol=0, max_iter=1).fit(f[columns], None, f.w, init_labels=f.label)
        for f in (lazy, frame)
    )
    assert_same(got, want)
    lazy["found"] = want.predict(lazy[columns])
    lazy["share"] = want.predict_proba(lazy[columns])[1]
    lazy["filled"] = want.impute(lazy[columns]).b
    frame = lazy.compute()
    assert_array_equal(frame.found, want.predict(frame[columns]))
    assert_allclose(frame.share, want.predict_proba(frame[columns])[:, 1], atol=1e-12)
    assert_allclose(frame.filled, want.impute(frame[columns]).b)
