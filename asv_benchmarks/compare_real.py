"""The plain `fit(X)` on real data, beside scikit-learn's: time, labels and held-out score.

    python compare_real.py [DATA ...]

Prints a Markdown table. Each contestant runs in a process of its own. scikit-learn runs with one
thread and with all, and the better counts.
"""

import json
import subprocess
import sys
from functools import partial
from importlib import import_module

import numpy as np
from benchmarks.real import REAL, SEEDS, Problem
from benchmarks.workloads import best_seconds
from threadpoolctl import threadpool_limits


def measure_here(module, name):
    problem, found = Problem(name), []
    for seed in SEEDS:
        fit, times = partial(problem.fit, import_module(module), seed), []
        model = fit()
        for threads in [None] if module == "gmmfast" else [None, 1]:
            with threadpool_limits(threads):
                times.append(best_seconds(fit, 5 if problem.X.size < 200_000 else 1))
        found.append([min(times), problem.agreement(model), model.score(problem.new)])
    print(json.dumps(np.mean(found, 0).tolist()))


def main(names):
    print("| data | n x d, K | scikit-learn, ms | speed-up | labels | held-out score |")
    print("|---|---|--:|--:|--:|--:|")
    for name in names:
        problem, child = Problem(name), [sys.executable, __file__, "--child"]
        theirs, ours = (
            json.loads(subprocess.check_output([*child, module, name]))
            for module in ("sklearn.mixture", "gmmfast")
        )
        cells = [name, "{:,} x {}, {}".format(*problem.X.shape, problem.size)]
        cells += [f"{float(f'{1000 * theirs[0]:.2g}'):,g}", f"{theirs[0] / ours[0]:.1f}x"]
        cells += ["" if problem.y is None else f"{ours[1]:.2f} ({theirs[1]:.2f})"]
        cells += [f"{ours[2]:,.1f} ({theirs[2]:,.1f})"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure_here(*sys.argv[2:])
    else:
        main(sys.argv[1:] or REAL)
