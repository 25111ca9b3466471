"""The plain `fit(X)` of gmmfast beside scikit-learn's, over five seeds.

    python compare_defaults.py [DATA ...]

Prints a Markdown table. Each contestant runs in a process of its own. On small data, scikit-learn
runs with one thread and with all, and the better counts. The likelihoods are compared under
scikit-learn's regulariser, so gmmfast makes a further, untimed fit for them.
"""

import json
import statistics
import subprocess
import sys
import time
import warnings
from importlib import import_module

import numpy as np
from benchmarks.fits import DEFAULT_FITS
from benchmarks.small import SETS
from benchmarks.workloads import REG_COVAR, best_seconds
from threadpoolctl import threadpool_limits

SEEDS = range(5)


def problem(name):
    if name in SETS:
        return *SETS[name](), "full"
    return DEFAULT_FITS[name].data(), DEFAULT_FITS[name].k, DEFAULT_FITS[name].covariance


def seconds(model, X, is_ours):
    if len(X) > 10_000:
        start = time.perf_counter()
        model.fit(X)
        return time.perf_counter() - start
    times = []
    for threads in [None] if is_ours else [None, 1]:
        with threadpool_limits(threads):
            times.append(best_seconds(lambda: model.fit(X), 9))
    return min(times)


def measure_here(module, name):
    warnings.simplefilter("ignore")
    (X, size, kind), is_ours, found = problem(name), module == "gmmfast", []
    models = [
        import_module(module).GaussianMixture(size, covariance_type=kind, random_state=s)
        for s in SEEDS
    ]
    if is_ours:
        models[0].fit(X)  # compiles
    for model in models:
        taken = seconds(model, X, is_ours)
        compared = model.set_params(reg_covar=REG_COVAR).fit(X) if is_ours else model
        found.append([taken, compared.score(X)])
    print(json.dumps(found))


def main(names):
    print("| data | n x d, K | type | scikit-learn, ms | gmmfast, ms | speed-up | gain |")
    print("|---|---|---|--:|--:|--:|--:|")
    speeds = {"small": [], "large": []}
    for name in names:
        (X, size, kind), child = problem(name), [sys.executable, __file__, "--child"]
        theirs, ours = (
            np.transpose(json.loads(subprocess.check_output([*child, module, name])))
            for module in ("sklearn.mixture", "gmmfast")
        )
        speed, gains = theirs[0].sum() / ours[0].sum(), ours[1] - theirs[1]
        speeds["small" if name in SETS else "large"].append(speed)
        cells = [name, f"{len(X):,} x {X.shape[1]}, {size}", kind]
        cells += [f"{float(f'{1000 * each[0].mean():.2g}'):,g}" for each in (theirs, ours)]
        cells += [f"{speed:.1f}x", f"{gains.min():z.3f} to {gains.max():z.3f}"]
        print("|", " | ".join(cells), "|", flush=True)
    for size, found in speeds.items():
        if found:
            print(f"\nGeometric mean on {size} data: {statistics.geometric_mean(found):.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure_here(*sys.argv[2:])
    else:
        main(sys.argv[1:] or [*SETS, *DEFAULT_FITS])
