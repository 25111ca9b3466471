"""Compiling and the cache, each in a process of its own."""

import os
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gmmfast

PACK = """
        from gmmfast._kernels.passes import packing
        packing.pack.address()
        print(sum(packing.pack.variants["float64", "float64"][1].stats.cache_hits.values()))
"""
SCORE = """
        import gmmfast
        from gmmfast._kernels.passes import packing
        model = gmmfast.GaussianMixture.from_parameters([1], [[0]], [1], "spherical")
        score = model.score([[0.0]])
        (_, dispatcher), = packing.pack.variants.values()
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


def runs(python, folder, count, before="", **environment):
    """Whether each of some processes found the kernel in the cache."""
    script = before + PACK
    return [python(script, NUMBA_CACHE_DIR=str(folder), **environment) == "1" for _ in range(count)]


def test_a_damaged_or_unoptimised_cache_is_not_used(python, tmp_path):
    assert runs(python, tmp_path, 1, NUMBA_OPT="0") + runs(python, tmp_path, 1) == [False, False]
    for file in tmp_path.rglob("*.nb?"):
        file.write_bytes(b"")
    assert runs(python, tmp_path, 1) == [False]
    for file in tmp_path.rglob("*.nbc"):
        file.write_bytes(
            re.sub(rb"(?s)(\x7fELF.{200}).{200}", rb"\1" + b"!" * 200, file.read_bytes())
        )
    assert runs(python, tmp_path, 2) == [False, True]


def test_a_stale_read_only_cache_does_not_hide_a_writable_one(python, tmp_path):
    deny = """
        import numba.core.caching as caching
        for kind in caching.UserProvidedCacheLocator, caching.InTreeCacheLocator:
            kind.ensure_cache_path = lambda self: open("/none/none")
    """
    runs(python, tmp_path / "fixed", 1)
    for file in tmp_path.rglob("*.nbi"):
        file.write_bytes(pickle.dumps("another version"))
    assert runs(python, tmp_path / "fixed", 2, deny, XDG_CACHE_HOME=str(tmp_path)) == [False, True]


def test_numba_disable_jit_does_not_apply(python, tmp_path):
    script = """
        import numba
        from gmmfast._kernels.threads import shell
        print(shell.address() >= 0, numba.config.DISABLE_JIT == 1)
    """
    printed = python(SCORE + script, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.split() == ["-0.918938533", "0", "True", "True"]


@pytest.mark.parametrize("name", ["codegen.get_host_cpu_features", "caching.InTreeCacheLocator"])
def test_a_private_name_that_has_moved_gives_one_error(python, name):
    script = f"""
        import numba.core.caching
        del numba.core.{name}
        try:
            import gmmfast
            gmmfast.GaussianMixture().fit([[0], [1]])
        except ImportError as error:
            print(error)
    """
    assert re.match(r"gmmfast does not work with Numba .*install 'numba==", python(script))


def test_works_with_nothing_writable(python, tmp_path):
    package = tmp_path / "gmmfast"
    shutil.copytree(
        Path(gmmfast.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (
        package / "_kernels/compiler/__pycache__"
    ).touch()  # a file, so that no user can make the folder
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull + "/none")
    assert python(SCORE, cwd=tmp_path, **nowhere) == "-0.918938533 0"


def test_precompile_leaves_nothing_to_compile(python):
    script = """
        import gmmfast, numpy as np
        from gmmfast._kernels import threads
        from gmmfast._kernels.compiler import jit
        from gmmfast._kernels.threads import shell
        gmmfast.precompile(["float64"])
        jit.compiled = shell.compiled = None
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
