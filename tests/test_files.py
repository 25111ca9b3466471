"""Arrays on disk, and the memory that fits and predictions take."""

import tracemalloc

import h5py
import naive
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

from gmmfast import GaussianMixture
from gmmfast._data import sources
from gmmfast._em import loop


def stored(kind, X, folder):
    if kind == "memmap":
        np.save(folder / "x.npy", X)
        return np.load(folder / "x.npy", mmap_mode="r")
    if kind == "zarr":
        return zarr.create_array(folder / "x.zarr", data=X, chunks=(10_000, X.shape[1]))
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=X)


def peak_bytes(action):
    """The lesser of two, since the interpreter can grow a table of its own during one."""
    action()  # compiles
    return min(_traced_peak(action), _traced_peak(action))


def _traced_peak(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint8"])
@pytest.mark.parametrize("kind", ["memmap", "zarr", "hdf5"])
def test_a_file_is_read_in_chunks(kind, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_BLOCK_ELEMENTS", 160_000)
    monkeypatch.setattr(sources, "_COPIED_ELEMENTS", 160_000)
    X, labels = naive.blobs(sizes=(120_000, 80_000), d=16, gap=9.0)
    order = np.argsort(labels)  # so that no chunk looks like the whole
    X, labels = (3 * X[order] + 50).astype(dtype), labels[order]
    file, model = stored(kind, X, tmp_path), GaussianMixture(2, random_state=0)
    assert peak_bytes(lambda: model.fit(file).predict(file)) < 0.4 * 8 * X.size
    resp = np.eye(2)[labels]
    want = (
        resp.mean(0),
        np.array([X[r > 0].mean(0, float) for r in resp.T]),
        np.array([np.cov(X[r > 0].T, bias=True) for r in resp.T]),
    )
    naive.assert_same_mixture(naive.parameters(model), want, 1e-3, any_order=True)
    assert_allclose(model.score(file), model.score(X.astype(float)))


@pytest.mark.parametrize("layout", naive.LAYOUTS)
@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.stops_early
def test_blocks_give_the_answer_of_the_whole(layout, init, tmp_path, monkeypatch):
    X, weights = naive.blobs(gap=4.0)[0], np.arange(600) // 100 % 3
    model = GaussianMixture(
        3, covariance_type=layout, init_params=init, tol=0, max_iter=5, random_state=0
    )
    want = naive.parameters(model.fit(X, sample_weight=weights))
    monkeypatch.setattr(sources, "_BLOCK_ELEMENTS", 1)
    model.fit(stored("memmap", X, tmp_path), sample_weight=weights)
    naive.assert_same_mixture(naive.parameters(model), want, 1e-9)


@pytest.mark.stops_early
def test_nothing_of_shape_n_by_k_is_made():
    X = np.random.default_rng(0).random((400_000, 2))
    model = GaussianMixture(64, init_params="random_from_data", max_iter=2).fit(X)
    for action in model.fit, model.predict, model.score_samples, model.bic:
        assert peak_bytes(lambda action=action: action(X)) < 0.1 * 8 * 64 * len(X)


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VVE", "VEI"])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_python_drives_the_steps_that_the_compiled_loop_takes(
    kind, has_gaps, tmp_path, monkeypatch
):
    """An array's whole fit is one kernel. A file's passes come from Python, a block at a time."""
    X, labels = naive.blobs(gap=2.0)
    X[::7, 0] = np.nan if has_gaps else X[::7, 0]
    whole = GaussianMixture(3, covariance_type=kind).fit(X, init_labels=labels)
    monkeypatch.setattr(sources, "_BLOCK_ELEMENTS", 1)
    monkeypatch.setattr(loop._Driver, "in_kernel", None)
    file = np.asarray(stored("memmap", X, tmp_path))  # a plain view of one is still a file
    blocks = GaussianMixture(3, covariance_type=kind).fit(file, init_labels=labels)
    assert_allclose(blocks.lower_bounds_, whole.lower_bounds_, rtol=1e-9)
    naive.assert_same_mixture(naive.parameters(blocks), naive.parameters(whole), 1e-6)
