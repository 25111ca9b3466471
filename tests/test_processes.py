"""Threads, forks, limits, the cache and Ctrl-C, each in a process of its own."""

import os
import queue
import shutil
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import joblib
import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gmmfast
from gmmfast._kernels import threads

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
FIT = """
        import numpy as np
        X = np.random.default_rng(0).random((60_000, 4))
        def fit(_=None):
            import gmmfast
            model = gmmfast.GaussianMixture(5, tol=0, max_iter=4, random_state=0)
            return model.fit(X).means_.tobytes()
"""


@needs_fork
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_threads_forks_and_joblib_agree(python, layer):
    script = """
        import multiprocessing, joblib
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(fit, range(8)))
            assert multiprocessing.get_start_method(allow_none=True) is None
            busy = [pool.submit(fit) for _ in range(6)]
            with multiprocessing.get_context("fork").Pool(2) as children:
                results += children.map_async(fit, range(4)).get(120)
        results += joblib.Parallel(2)(joblib.delayed(fit)() for _ in range(2))
        print(len(results), len(set(results)))
    """
    assert python(FIT + script, NUMBA_THREADING_LAYER=layer) == "14 1"


@needs_fork
def test_a_fork_from_before_the_import(python):
    script = """
        import multiprocessing, numba
        @numba.njit(parallel=True)
        def total(x):
            return x.sum()
        total(X)
        with multiprocessing.get_context("fork").Pool(1) as children:
            print(children.apply_async(fit).get(200) == fit())
    """
    assert python(FIT + script, NUMBA_THREADING_LAYER="omp") == "True"


def test_limits(monkeypatch):
    cores = min(joblib.cpu_count(), threads.available())
    for n_jobs, want in (1, 1), (-1, cores), (None, cores), (-2, max(cores - 1, 1)), (999, cores):
        with threads.limit(n_jobs):
            assert threads.available() == want
    with threadpool_limits(1):
        assert threads.available() == 1
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    assert threads.available() == 1
    numba.set_num_threads(before)
    with monkeypatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1,1")
        assert threads.available() == 1
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib's count also applies container quotas
    monkeypatch.setattr(threads, "_machine", threads._machine.__wrapped__)
    assert threads.available() == 1


def test_import_launches_nothing(python):
    script = """
        import sys, threading, gmmfast, numba
        print(numba.np.ufunc.parallel._is_initialized, threading.active_count(),
              {"matplotlib", "dask"} & set(sys.modules))
    """
    assert python(script) == "False 1 set()"


SCORE = """
        import gmmfast
        from gmmfast._kernels import tiles
        model = gmmfast.GaussianMixture.from_parameters([1], [[0]], [1], "spherical")
        score = model.score([[0.0]])
        (_, dispatcher), = tiles.pack.variants.values()
        print(round(score, 9), sum(dispatcher.stats.cache_hits.values()))
"""


def test_cold_processes_leave_a_sound_cache(python, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        cold = list(pool.map(lambda _: python(SCORE, NUMBA_CACHE_DIR=str(tmp_path)), range(3)))
    assert {line.split()[0] for line in cold} == {"-0.918938533"}
    # The cache is still read once its folder cannot be written. Root ignores modes: deny by hand.
    deny = """
        import numba.core.caching as caching
        def refuse(self):
            raise PermissionError
        caching._CacheLocator.ensure_cache_path = refuse
    """
    assert python(deny + SCORE, NUMBA_CACHE_DIR=str(tmp_path)) == "-0.918938533 1"


def test_works_with_nothing_writable(python, tmp_path):
    package = tmp_path / "gmmfast"
    shutil.copytree(
        Path(gmmfast.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "_kernels" / "__pycache__").touch()  # a file, so that no user can make the folder
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull + "/none")
    assert python(SCORE, cwd=tmp_path, **nowhere) == "-0.918938533 0"


def test_precompile_leaves_nothing_to_compile(python):
    script = """
        import gmmfast, numpy as np
        from gmmfast._kernels import jit, threads
        gmmfast.precompile(["float64"])
        jit.compiled = threads.compiled = None
        X = np.random.default_rng(0).random((300, 3))
        gmmfast.select(X, [1, 2]).best_.mahalanobis(X)
        gmmfast.fit_many(X.T, [1, 2], criterion="icl", covariance_type="diag").predict(X.T)
        gmmfast.GaussianMixture(2).fit(np.tile(X, (200, 1))).partial_fit(X)
        gmmfast.GaussianMixture(2, init_params="kmeans", n_init=2).fit(X)
        threads.available = lambda: 40
        gmmfast.GaussianMixture(60, max_iter=3).fit(np.tile(X, (10, 5)))
        print(gmmfast.BayesianGaussianMixture(n_components=2).fit(X).n_components)
    """
    assert python(script) == "2"


@needs_fork
def test_ctrl_c_stops_a_fit_and_leaves_the_model(python):
    script = """
        import os, signal, threading, gmmfast
        model = gmmfast.GaussianMixture(5, tol=0, max_iter=2).fit(X)
        before = model.means_
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model.set_params(max_iter=10**9).fit(X[:, :3])
        except KeyboardInterrupt:
            print(model.means_ is before, model.n_features_in_)
    """
    assert python(FIT + script) == "True 4"


@needs_fork
@pytest.mark.parametrize(
    "call",
    [
        "gmmfast.fit_many(np.tile(X[:, 0], (4000, 1))[:, :2000], range(1, 30))",
        "gmmfast.GaussianMixture(300).fit(np.random.default_rng(0).normal(size=(9000, 100)))",
        "gmmfast.GaussianMixture(2, covariance_type='EEV').fit(X.reshape(-1, 600))",
        "gmmfast.GaussianMixture(2).fit(np.where(X < 0.6, np.nan, X).reshape(-1, 400))",
    ],
)
def test_ctrl_c_stops_a_compiled_search(python, call):
    script = f"""
        import os, signal, threading, gmmfast, numpy as np
        from gmmfast._kernels import threads
        teams, launch = [], threads._with_team

        def interrupted(team, *arguments):
            if threading.current_thread() is not threading.main_thread():
                teams.append(team)
                os.kill(os.getpid(), signal.SIGINT)
            launch(team, *arguments)

        threads._with_team = interrupted
        try:
            {call}
        except KeyboardInterrupt:
            print(teams[0].is_stopped)
    """
    assert python(FIT + script) == "1"


def test_leaving_a_map_stops_its_kernels():
    started, outcomes = threading.Event(), queue.Queue()

    def work(item):
        if item:
            model = gmmfast.GaussianMixture(2, tol=0, max_iter=10**9)
            started.set()
            with pytest.raises(CancelledError):
                model.fit(np.random.default_rng(0).random((500, 2)))
            outcomes.put("stopped")
        started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(threads.each(work, [0, 1], 2))
    assert outcomes.get(timeout=200) == "stopped"
