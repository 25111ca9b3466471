"""Compiling and the cache, each in a process of its own."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gmmfast

PACK = """
        from gmmfast._kernels.passes import packing
        packing.pack.address()
        print(1 - len(packing.pack.compiled))
"""
SCORE = """
        import gmmfast
        from gmmfast._kernels.passes import packing
        model = gmmfast.GaussianMixture.from_parameters([1], [[0]], [1], "spherical")
        score = model.score([[0.0]])
        print(round(score, 9), 1 - len(packing.pack.compiled))
"""
# Root ignores modes, so a folder is denied by hand.
DENY = """
        import os, pathlib
        write = pathlib.Path.write_bytes
        def guarded(path, data):
            if os.environ["NUMBA_CACHE_DIR"] in str(path):
                raise PermissionError
            write(path, data)
        pathlib.Path.write_bytes = guarded
"""


def test_cold_processes_leave_a_sound_cache(python, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        cold = list(pool.map(lambda _: python(SCORE, NUMBA_CACHE_DIR=str(tmp_path)), range(3)))
    assert {line.split()[0] for line in cold} == {"-0.918938533"}
    assert python(DENY + SCORE, NUMBA_CACHE_DIR=str(tmp_path)) == "-0.918938533 1"


def runs(python, folder, count, before="", **environment):
    """Whether each of some processes found the kernel in the cache."""
    script = before + PACK
    return [python(script, NUMBA_CACHE_DIR=str(folder), **environment) == "1" for _ in range(count)]


def test_a_damaged_or_unoptimised_cache_is_not_used(python, tmp_path):
    assert runs(python, tmp_path, 1, NUMBA_OPT="0") + runs(python, tmp_path, 1) == [False, False]
    for file in tmp_path.rglob("*.o"):
        file.write_bytes(b"")
    assert runs(python, tmp_path, 1) == [False]
    for file in tmp_path.rglob("*.o"):
        file.write_bytes(file.read_bytes()[:400] + b"!" * 200 + file.read_bytes()[600:])
    assert runs(python, tmp_path, 2) == [False, True]


def test_code_for_another_cpu_is_not_used(python, tmp_path):
    assert runs(python, tmp_path, 2, NUMBA_CPU_NAME="generic") == [False, True]
    assert runs(python, tmp_path, 1) == [False]


def test_a_read_only_cache_does_not_hide_the_users_own(python, tmp_path):
    own = f"""
        import platformdirs, pathlib
        platformdirs.user_cache_path = lambda *_: pathlib.Path({str(tmp_path / "own")!r})
"""
    assert runs(python, tmp_path / "fixed", 2, own + DENY) == [False, True]
    assert max(len(file.name) for file in tmp_path.rglob("*")) < 25


def test_numba_disable_jit_does_not_apply(python, tmp_path):
    script = """
        import numba
        print(numba.config.DISABLE_JIT == 1)
    """
    printed = python(SCORE + script, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.split() == ["-0.918938533", "0", "True"]


def test_a_private_name_that_has_moved_gives_one_error(python):
    script = """
        import numba.core.compiler_lock
        del numba.core.compiler_lock.global_compiler_lock
        try:
            import gmmfast
            gmmfast._kernels.passes.packing.pack.compile()
        except ImportError as error:
            print(error)
    """
    assert re.match(r"gmmfast does not work with Numba .*install 'numba==", python(script))


def test_works_with_nothing_writable(python, tmp_path):
    package = tmp_path / "gmmfast"
    shutil.copytree(
        Path(gmmfast.__file__).parent,
        package,
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copy,
    )
    (
        package / "_kernels/compiler/__pycache__"
    ).touch()  # a file, so that no user can make the folder
    unwritable = """
        import platformdirs, pathlib
        platformdirs.user_cache_path = lambda *_: pathlib.Path("gmmfast/__init__.py/none")
"""
    assert python(unwritable + SCORE, cwd=tmp_path, NUMBA_CACHE_DIR="") == "-0.918938533 0"


def test_precompile_leaves_nothing_to_compile(python):
    script = """
        import gmmfast, numpy as np
        from gmmfast._kernels import threads
        from gmmfast._kernels.compiler import jit
        gmmfast.precompile(["float64"])
        jit.Kernel.compile = None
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
