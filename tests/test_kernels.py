"""Micro-kernels and small kernels against their contracts; other CPUs and vector widths."""

import platform
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gmmfast
from gmmfast._kernels import threads
from gmmfast._kernels.compiler import Kernel, micro, new, target
from gmmfast._kernels.compiler.records import Doubles, Reals, Record, enter
from gmmfast._kernels.compiler.simd import loop
from gmmfast._kernels.compiler.workspace import array, constant, part, parts, shared
from gmmfast._kernels.digest import digest
from gmmfast._kernels.elementary import exp2_above, log2
from gmmfast._kernels.solver import extrapolation
from gmmfast._kernels.solver.cholesky import Floor
from gmmfast._kernels.solver.rotations import eigen
from gmmfast._kernels.solver.sizes import Sizes
from gmmfast._kernels.threads.team import Team
from gmmfast._kernels.vectors import ranked
from gmmfast._model.layout import FULL


class Values(Record):
    x: Reals
    out: Reals
    n: int


@Kernel
@micro
def exp2_and_log2(job: Values):
    exp2, lanes = exp2_above(job.x.scalar(-100)), job.x.lanes
    for i in loop(0, job.n, lanes):
        job.out.store(i, exp2(0.0 - job.x.load(i, lanes)))
        job.out.store(job.n + i, log2(job.x.load(i, lanes)))


@pytest.mark.parametrize("real", ["float64", "float32"])
def test_exp2_and_log2_are_within_a_few_ulp(real):
    x = np.append(np.geomspace(1e-9, 99.4, 4093), [1, 100, 1e30]).astype(real)
    out = np.empty((2, len(x)), real)
    job = Values(n=len(x)).set(x=x, out=out)
    enter(exp2_and_log2.address(real), job)
    exact, eps = x.astype(np.longdouble), np.finfo(real).eps
    assert_allclose(out[0, :-2], np.exp2(-exact[:-2]), rtol=4 * eps)
    assert_array_equal(out[0, -3:], [0.5, 0, 0])
    assert_allclose(out[1], np.log2(exact), rtol=4 * eps)


def scatters(seed, count, d):
    rows = np.random.default_rng(seed).normal(size=(count, d, 3 * d + 2))
    return rows @ rows.transpose(0, 2, 1)


@pytest.mark.parametrize("d", [1, 2, 7, 8, 9, 17, 70])
def test_factorise(d):
    given, counts, floor = scatters(d, 3, d), np.array([1.0, 2, 5]), np.linspace(0.1, 1, d)
    covariances, factors, floored, is_definite = FULL.factorise(given, counts, Floor(floor))
    assert_allclose(covariances, given / counts[:, None, None] + np.diag(floor))
    precisions = np.linalg.inv(covariances)
    assert_allclose(factors @ factors.transpose(0, 2, 1), precisions, atol=1e-13)
    assert not np.tril(factors, -1).any()
    assert_allclose(floored, np.einsum("kii,i->k", precisions, floor))
    given[1, -1, -1] = -1e9
    assert is_definite and not FULL.factorise(given, counts).is_definite


@pytest.mark.parametrize("d", [1, 2, 5, 30])
def test_eigen_keeps_small_eigenvalues_of_graded_matrices(d):
    units = np.geomspace(1e-6, 1e6, d)
    given = scatters(d, 2, d) * units * units[:, None]
    values, vectors = map(np.array, zip(*map(eigen, given), strict=True))
    rebuilt = np.einsum("kai,ka,kaj->kij", vectors, values, vectors)
    assert_allclose(rebuilt / units / units[:, None], given / units / units[:, None], atol=1e-7)
    assert_allclose(np.log(values).sum(1), np.linalg.slogdet(given)[1], atol=1e-9)
    assert (np.diff(values) <= 0).all()


def test_eigen_turns_equal_variances():
    assert_allclose(eigen(np.array([[1, 0.5], [0.5, 1]]))[0], [1.5, 0.5])


def test_quasi_newton_finds_the_fixed_point_of_a_linear_map():
    """With exact line searches, BFGS takes as many steps as a quadratic has dimensions."""
    slack, metric, point = 1 - np.array([0.99, 0.5, 0.8]), np.array([1.0, 4, 9]), np.ones(3)
    moves, changes = np.zeros((2, extrapolation.MEMORY, 3))
    way, history = np.empty(3), extrapolation.History(size=3)
    history.set(moves=moves, changes=changes, metric=metric, direction=way)
    history.set(curvatures=np.empty(3), coefficients=np.empty(3))
    history.set(team=Team(), parts=np.empty(1))
    kernel = Kernel(extrapolation.find_direction)
    for pairs in range(3):
        step = -slack * point
        threads.run(kernel, history.set(newest=pairs, pairs=pairs, step=step), 1)
        moves[pairs + 1] = way * (way * metric * step).sum() / (way * metric * slack * way).sum()
        point, changes[pairs + 1] = point + moves[pairs + 1], slack * moves[pairs + 1]
    assert_allclose(point, 0, atol=1e-10)


@Kernel
def rank_in_place(job: Values) -> None:
    job.out[0] = ranked(job.x, job.n, int(job.out[0]))


@pytest.mark.parametrize("distinct", [1, 3, 1000])
def test_ranked(distinct):
    kernel, rng = rank_in_place, np.random.default_rng(distinct)
    for n in 1, 2, 3, 50, 501:
        for rank in {0, n // 2, n - 1}:
            values, out = rng.integers(distinct, size=n).astype(float), np.array([float(rank)])
            want = np.sort(values)
            threads.run(kernel, Values(n=n).set(x=values, out=out), 1)
            assert out[0] == want[rank]
            assert_array_equal(np.sort(values[:rank]), want[:rank])


def test_the_clamp_raises_only_conditional_variances_below_the_floor():
    rows = np.random.default_rng(0).normal(size=(3, 50))
    rows = np.r_[rows, rows[:1] + rows[1:2], np.zeros((1, 50))]
    given = (rows @ rows.T)[None]
    covariances, factors, *_ = FULL.factorise(given, None, Floor(np.full(5, 0.1), clamps=True))
    assert_allclose(covariances - given, [np.diag([0, 0, 0, 0.1, 0.1])], atol=1e-12)
    assert_allclose(factors[0] @ factors[0].T, np.linalg.inv(covariances[0]), atol=1e-10)


@pytest.mark.parametrize("size", [4096, 4100, 70_001])
def test_a_digest_shows_every_edit(size):
    values = np.random.default_rng(0).normal(size=size)
    edits = [values, values * 4, -values, values[::-1], np.roll(values, 32), np.abs(values)]
    edits += [np.where(np.arange(size) == i, 1, values) for i in (0, size // 2, size - 1)]
    assert len(set(map(digest, edits))) == len(edits) and digest(values.copy()) == digest(values)


def test_a_record_refuses_a_field_that_it_lacks():
    with pytest.raises(AttributeError, match="no field 'm'"):
        Values().set(m=2)


class Inner(Record):
    team: Team = shared()
    values: Doubles = array("K", lambda sizes: sizes.d + 1)
    width: float = constant("d")


class Outer(Record):
    team: Team = shared()
    one: Inner = part("doubled")
    absent: Inner = part(lambda sizes: None)
    several: list[Inner] = parts("workers")


def test_a_record_has_what_it_declares():
    outer = new(Outer, Sizes(d=2, K=5, workers=3))
    assert outer.one.values.shape == (11, 3) and outer.one.width == 2 and outer.absent is None
    outer.team.passes = 7
    for number, inner in enumerate(outer.several):
        assert inner.team.passes == 7 and not inner.values.any()
        inner.values[:] = number + 1
    assert [inner.values.sum() for inner in outer.several] == [15, 30, 45]


def test_no_two_classes_or_modules_share_a_name():
    files = [
        file for file in Path(gmmfast.__file__).parent.rglob("*.py") if file.stem != "__init__"
    ]
    classes = [
        name
        for file in files
        for name in re.findall(r"^class _?(\w+)", file.read_text("utf-8"), re.M)
    ]
    assert [
        name
        for name, count in Counter([*classes, *(file.name for file in files)]).items()
        if count > 1
    ] == []


def test_width_follows_the_cpu():
    features = ["", "+neon,+sve", "+sse2,-avx,-avx512f", "+avx,+avx2,-avx512f", "+avx,+avx512f"]
    assert [target.register_bytes(f) for f in features] == [16, 16, 16, 32, 64]


@pytest.mark.parametrize(
    ("width", "environment"),
    [
        (16, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}),
        (32, {"GMMFAST_VECTOR_BYTES": "32"}),
        (64, {"GMMFAST_VECTOR_BYTES": "64"}),
    ],
)
def test_other_widths(python, width, environment):
    if width == target.REGISTER_BYTES and "NUMBA_CPU_NAME" not in environment:
        pytest.skip(f"the rest of the tests run at this width on {platform.machine()}")
    script = """
        import naive, numpy as np, test_em_step, test_missing, test_parity
        from gmmfast._em import estep
        from gmmfast._kernels.compiler import target
        estep._SINGLE_FROM_ROWS = estep._COMPILED_UP_TO = 0
        for layout in naive.LAYOUTS:
            for dtype in np.float64, np.float32:
                test_em_step.test_step_and_predictions(layout, dtype, 1, False)
                test_em_step.test_step_and_predictions(layout, dtype, 9, True)
            test_missing.test_one_step_matches_the_formulas(layout, 5, 19)
        test_parity.test_kmeans(3000, 2, 40)
        print(target.REGISTER_BYTES)
    """
    assert python(script, **environment) == str(width)
