"""Threads, forks, limits and Ctrl-C, each in a process of its own."""

import os
import queue
import sys
import threading
from concurrent.futures import CancelledError

import joblib
import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gmmfast
from gmmfast._kernels import threads
from gmmfast._search import memory

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
FIT = """
        import numpy as np
        X = np.random.default_rng(0).random((60_000, 4))
        def fit(_=None):
            import gmmfast
            model = gmmfast.GaussianMixture(5, tol=0, max_iter=4, random_state=0)
            return model.fit(X).means_.tobytes()
"""


SHELL = """
        from gmmfast._kernels.threads import waking
        waking.WAKES_PER_SHELL, waking._is_busy = 0, lambda: False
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
    assert python(FIT + SHELL + script, NUMBA_THREADING_LAYER=layer) == "14 1"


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


@needs_fork
def test_a_fit_leaves_the_process_as_it_was(python):
    script = """
        import multiprocessing, numba, threadpoolctl
        def counts():
            return {(i["filepath"], i["num_threads"]) for i in threadpoolctl.threadpool_info()}
        def own(_):
            return numba.njit(parallel=True)(lambda x: x.sum())(X), numba.threading_layer()
        import gmmfast, numba.np.ufunc.omppool
        with threadpoolctl.threadpool_limits(3, "openmp"):
            before = counts()
            gmmfast._kernels.threads.available = lambda: 2
            fit()
            assert counts() == before and numba.threading_layer() == "omp"
        with multiprocessing.get_context("fork").Pool(1) as children:
            total, layer = children.apply_async(own, [0]).get(100)
        print(np.isclose(total, X.sum()), layer, fit() == fit())
    """
    assert python(FIT + SHELL + script, NUMBA_THREADING_LAYER="omp") == "True omp True"


def test_a_thread_that_outlives_the_main_one(python):
    script = """
        import threading, gmmfast
        def late():
            threading.main_thread().join()
            gmmfast._kernels.threads.WORK_PER_CALL = 1e5
            gmmfast.GaussianMixture(2, progress=True, max_iter=2).fit(X)
            print(fit() == early, gmmfast.select(X[:300], [1, 2, 3], "diag").best_.converged_)
        early = fit()
        threading.Thread(target=late).start()
    """
    assert python(FIT + script, NUMBA_THREADING_LAYER="workqueue") == "True True"


@needs_fork
def test_the_affinity_mask_is_read_each_time():
    before, mask = threads.available(), os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(mask)])
    during = threads.available()
    os.sched_setaffinity(0, mask)
    assert (during, threads.available()) == (1, before)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/a/b", "a/memory.max"),
        ("0::/", "memory.max"),
        ("4:memory:/docker/x", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_memory_limit_counts(line, file, tmp_path, monkeypatch):
    for name, text in {
        "own": f"1:cpu:/\n{line}\n",
        "a/b/memory.max": "max",
        file: "500000000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    with pytest.raises(MemoryError, match=r"may use 0\.5 GiB"):
        gmmfast.GaussianMixture(4).fit(np.ones((9, 2000)))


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
        import sys, threading, gmmfast
        print(threading.active_count(), {"matplotlib", "dask", "numba"} & set(sys.modules))
    """
    assert python(script) == "1 set()"


def test_a_fit_from_the_cache_needs_no_numba_and_no_openmp_of_its_own(python):
    python(FIT + "        fit()")
    assert python(FIT + "        fit(); import sys; print('numba' in sys.modules)") == "False"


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
        "gmmfast.GaussianMixture(6, n_jobs=1).fit(X[:300]).bootstrap(X[:300], 20_000)",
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
