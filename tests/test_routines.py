"""The routine compiler does what Python does, or refuses the line."""

import importlib.util
import math
import random
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gmmfast
from gmmfast._kernels.compiler import Doubles, Integers, Kernel, Record
from gmmfast._kernels.compiler.records import enter

SIZE = 8
HEAD = """\
import math
from gmmfast._kernels.compiler import routine
from test_routines import State
def helper(x): return x
@routine
def tick(job: State) -> int:
    job.calls += 1
    return job.calls % 8
"""


class State(Record):
    integers: Integers
    floats: Doubles
    calls: int


class PythonState:
    def __init__(self, integers, floats):
        self.integers, self.floats, self.calls = integers.tolist(), floats.tolist(), 0


def module_of(source, folder):
    path = folder / f"{folder.name}.py"
    path.write_text(HEAD + source)
    module = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(path.stem, path)
    )
    module.__spec__.loader.exec_module(module)
    return module


def assert_same(function, seed=0):
    """In what it writes, and in how often it calls `tick`."""
    rng, kernel = np.random.default_rng(seed), Kernel(function)
    for _ in range(5):
        integers, floats = rng.integers(-9, 10, 400), rng.integers(-16, 17, 400) / 4
        function(want := PythonState(integers, floats))
        enter(kernel.address(), got := State(integers=integers, floats=floats))
        assert got.calls == want.calls
        assert_array_equal(integers, want.integers)
        assert_allclose(floats, want.floats, rtol=1e-12)


class Writer:
    """Of random routines. Their floats are short binary fractions, so nothing is rounded."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def expression(self, kind, depth):
        pick = self.random.choice
        leaves = {
            "i": [
                "a",
                "b",
                "k",
                "-3",
                "0",
                "1",
                "7",
                "True",
                "tick(job)",
                "job.calls",
                "job.integers[{n}]",
            ],
            "f": ["x", "y", "0.0", "-1.5", "0.25", "job.floats[{n}]"],
            "n": ["0", "3", "tick(job)", "a % 8"],
        }
        forms = {
            "i": [
                *(
                    f"{{i}} {op} {{i}}"
                    for op in ["+", "-", "*", "&", "|", "^", "<", "<=", "==", "!=", "and", "or"]
                ),
                *(
                    "{i} // ({i} or -2)",
                    "{i} % ({i} or 3)",
                    "{i} >> {n} * 11",
                    "-{i}",
                    "+{i}",
                    "~{i}",
                ),
                *(
                    "not {i}",
                    "not {f}",
                    "not ({f} and {i})",
                    "{i} < {f} <= {i}",
                    "{f} != {i} > {i} >= {f}",
                ),
                *(
                    "{i} if {f} or {i} else {i}",
                    "min({i}, {i})",
                    "max({i}, {i}, {i})",
                    "abs({i})",
                    "int({f})",
                ),
            ],
            "f": [
                *(f"{{f}} {op} {{f}}" for op in ["+", "-", "*", "and", "or"]),
                *("{i} * {f}", "{f} - {i}", "{i} / 4", "-{f}", "+{f}", "abs({f})", "float({i})"),
                *(
                    "{f} if {i} else {f}",
                    "min({f}, {f})",
                    "float(max({i}, {f}))",
                    "math.sqrt(abs({i}) * 0 + 4)",
                ),
            ],
            "n": ["{i} % 8"],
        }
        return f"({self.filled(pick((forms if depth > 0 else leaves)[kind]), depth - 1)})"

    def filled(self, form, depth):
        first, *rest = form.split("{")
        return first + "".join(self.expression(part[0], depth) + part[2:] for part in rest)

    def block(self, depth, in_loop):
        simple = [
            "a = {i} % 23 - 11",
            "a, b = b, {i} % 19 - 9",
            "b = job.integers[{n}] = {i} % 7",
            "k, job.integers[k % 8] = {n}, {n}",
            "x, y = y, int({f}) % 9 / 4",
            "job.integers[{n}] += {i} % 5",
            "job.floats[{n}] -= int({f}) % 7 / 2",
            "job.calls += {n}",
            *["continue", "break"] * in_loop,
        ]
        nested = [
            "if {i}:|else:",
            "if {f}:|elif {i}:",
            "for k in range({i} % 4):",
            "for k in range({i} % 5, {i} % 7 - 2, -1):",
            "for b in range({i} % 9 - 4, {i} % 9 - 4, {i} % 5 - 2 or 3):",
            "while tick(job) and fuel > 0:",
        ]
        lines = []
        for _ in range(self.random.randint(1, 3)):
            if depth and self.random.random() < 0.6:
                for head in self.random.choice(nested).split("|"):
                    is_loop = head.startswith(("for", "while"))
                    lines.append(self.filled(head, 1))
                    lines += ["    fuel -= 1"] * head.startswith("while")
                    lines += ["    " + line for line in self.block(depth - 1, in_loop or is_loop)]
            else:
                lines.append(self.filled(self.random.choice(simple), self.random.randint(1, 2)))
        return lines

    def routine(self, number):
        lines = [
            "a, b, k, fuel = job.integers[0], job.integers[1], 0, 5",
            "x, y = job.floats[0], 0.5",
        ]
        lines += self.block(2, False)
        at = SIZE + 2 * number
        lines += [
            f"job.integers[{at}] = a + 100 * b + 10_000 * k",
            self.filled(f"job.integers[{at + 1}] = {{i}}", 2),
        ]
        lines += [f"job.floats[{at}] = x - 3 * y", self.filled(f"job.floats[{at + 1}] = {{f}}", 2)]
        return f"@routine\ndef f{number}(job: State) -> None:\n" + "".join(
            f"    {line}\n" for line in lines
        )


@pytest.mark.parametrize("seed", range(6))
def test_generated_routines(seed, tmp_path):
    writer, count = Writer(seed), 25
    source = "".join(map(writer.routine, range(count))) + "def every(job: State) -> None:\n"
    source += "".join(f"    f{number}(job)\n" for number in range(count))
    assert_same(module_of(source, tmp_path).every, seed)


def test_what_the_machine_would_do_otherwise(tmp_path):
    source = """
    def run(job: State) -> None:
        n, i, total, nan = 5, -1, 0, math.inf - math.inf
        for i in range(n, 0, -1):
            total += i
        job.integers[0], job.integers[1] = total, i
        for i in range(n):
            i += 10
        for i in range(0):
            total = 0
        job.integers[2], job.integers[3], job.integers[4] = i, -1 // 2, -4 >> 1
        job.integers[5] = (nan != nan) + 2 * (not nan) + 4 * (nan < 1) + 8 * (1 if nan else 0)
        job.floats[0], job.floats[1], job.floats[2] = 4.5 or 1.5, min(nan, 1.0), max(1.0, nan)
        job.floats[3] = math.exp(math.log(n) / 2)
        while True:
            found = tick(job)
            if found > 2:
                break
        job.integers[found] += 1
    """
    assert_same(module_of(textwrap.dedent(source), tmp_path).run)


REFUSED = [
    "for i in range(n):  # here\n    n = 1\nelse:\n    n = 2",
    "while n:  # here\n    n = 0\nelse:\n    n = 2",
    "for i in reversed(range(n)):  # here\n    n = i",
    "for i in max(1, n):  # here\n    n = i",
    "for i in range(n / 2):  # here\n    n = i",
    "for i in range(n):\n    m = i\nn = m  # here",
    "for i in range(n):\n    n = 0\nn = i  # here",
    "if n:\n    m = 1\nn = m  # here",
    "x = math.pi  # here\nmath = 1",
    "if n:\n    return 1\nn = 2  # here",
    "return  # here",
    "return 1.5  # here",
    *(
        f"{line}  # here\nreturn 0"
        for line in [
            "n = tick(job=job)",
            "n = max(n, 1, key=abs)",
            "n = min(n)",
            "[a, b] = 1, 2",
            "a, b = 1, 2, 3",
            "a = 1, 2",
            "a, *b = 1, 2",
            "n = 1.5",
            "n = 1 or 1.5",
            "n = job.integers[-1]",
            "n = job.integers[0.0]",
            "n = job.integers[0:1]",
            "job.integers[0] = 0.5",
            "job.floats = job.integers",
            "job.kind = 1",
            "x = job.kind",
            "x = n.bits",
            "x = 1.5 // n",
            "x = 1.5 % n",
            "n = n**2",
            "n = n << 1",
            "n = 9223372036854775808",
            "n = n is n",
            "n = n in (1, 2)",
            "n = (m := 1)",
            "n = helper(n)",
            "n = round(1.5)",
            "print(n)",
            "assert n",
            "del n",
            "n = missing",
        ]
    ),
]


@pytest.mark.parametrize("body", REFUSED, ids=lambda body: body.replace("\n", ";")[:30])
def test_a_line_that_it_cannot_follow_is_refused_by_its_file_and_number(body, tmp_path):
    source = "@routine\ndef inner(job: State, n: int) -> int:\n" + textwrap.indent(body, "    ")
    module = module_of(source + "\ndef run(job: State) -> None:\n    inner(job, 5)\n", tmp_path)
    with pytest.raises(SyntaxError, match="A routine cannot have this line") as caught:
        Kernel(module.run).address()
    assert caught.value.filename == module.__file__
    assert (HEAD + source).splitlines()[caught.value.lineno - 1].endswith("# here")


def test_a_closure_is_refused():
    def run(job: State) -> None:
        job.calls = SIZE

    with pytest.raises(SyntaxError, match="module's own function"):
        Kernel(run).address()


def test_it_works_from_a_zip_file_and_without_typed_pointers(python, tmp_path):
    package = Path(gmmfast.__file__).parent
    assert not any("as_pointer" in file.read_text("utf-8") for file in package.rglob("*.py"))
    shutil.copytree(
        package,
        tmp_path / "tree/gmmfast",
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copy,
    )
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "tree")
    script = """
        import gmmfast
        model = gmmfast.GaussianMixture.from_parameters([1], [[0]], [1], "spherical")
        print(".zip" in gmmfast.__file__, model.score([[0.0]]))
    """
    caches = dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path))
    printed = python(
        script,
        cwd=tmp_path,
        PYTHONPATH=archive,
        LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS="0",
        **caches,
    ).split()
    assert printed[0] == "True"
    assert float(printed[1]) == pytest.approx(-math.log(2 * math.pi) / 2)
