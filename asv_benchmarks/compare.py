"""Ten EM iterations from one start: gmmfast beside scikit-learn and, if installed, oneDAL.

    python compare.py [WORKLOAD ...] [--chart FILE]

Prints a Markdown table. Each contestant runs in a process of its own. scikit-learn runs with one
BLAS thread and with all, and the better counts. oneDAL comes with scikit-learn-intelex.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import warnings
from importlib.util import find_spec

import numpy as np
from benchmarks.workloads import ITERATIONS, WORKLOADS, best_seconds


def estimator(cls, work, X, **settings):
    model = cls(max_iter=ITERATIONS, **work.start(X), **settings)
    return lambda: model.fit(X).lower_bound_


def ours(work, X):
    from gmmfast import GaussianMixture

    return estimator(GaussianMixture, work, X)


def sklearn(work, X):
    from sklearn.mixture import GaussianMixture

    return estimator(GaussianMixture, work, X)


def sklearn_serial(work, X):
    from threadpoolctl import threadpool_limits

    fit = sklearn(work, X)
    threadpool_limits(1, "blas")
    return fit


def onedal(work, X):
    import daal4py

    start, is_full = work.start(X), work.covariance == "full"
    precisions = start["precisions_init"]
    covariances = list(np.linalg.inv(precisions) if is_full else 1 / precisions[:, None])

    def fit():
        algorithm = daal4py.em_gmm(
            work.k,
            fptype="double" if work.dtype == "float64" else "float",
            maxIterations=ITERATIONS,
            accuracyThreshold=0.0,
            covarianceStorage="full" if is_full else "diagonal",
        )
        result = algorithm.compute(X, start["weights_init"][None], start["means_init"], covariances)
        return result.goalFunction[0, 0] / work.n

    return fit


CONTESTANTS = {f.__name__: f for f in (ours, sklearn, sklearn_serial, onedal)}


def measure_here(contestant, name):
    """The best of at least two fits and one second, so that compilation does not count."""
    warnings.simplefilter("ignore")
    fit, times = CONTESTANTS[contestant](WORKLOADS[name], WORKLOADS[name].data()), []
    while len(times) < 2 or sum(times[1:]) < 1:
        start = time.perf_counter()
        likelihood = fit()
        times.append(time.perf_counter() - start)
    print(json.dumps([min(times), float(likelihood)]))


def measure(contestant, name):
    command = [sys.executable, __file__, name, "--child", contestant]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def share_of_peak(work, seconds):
    """The textbook multiply-adds per second, over the rate of a large matrix product."""
    square = np.ones((1500, 1500), work.dtype)
    peak = 1500**3 / best_seconds(lambda: square @ square)
    time.sleep(0.3)  # BLAS threads spin for a while
    triangle = work.d * (work.d + 1) / 2
    each = {"full": 2 * triangle + 2 * work.d, "diag": 4 * work.d}.get(work.covariance, 2 * work.d)
    per_row = work.k * each + triangle * (work.covariance == "tied")
    return ITERATIONS * work.n * per_row / seconds / peak


def chart(speeds, path):
    import matplotlib.pyplot as plt

    _, ax = plt.subplots(figsize=(7, 5), layout="constrained")
    places = np.arange(len(speeds))
    for column, (label, colour) in enumerate([("gmmfast", "C0"), ("oneDAL", "0.65")]):
        values = [pair[column] for pair in speeds.values()]
        bars = ax.barh(places + 0.4 * column - 0.2, values, 0.4, label=label, color=colour)
        ax.bar_label(bars, [f"{v:.1f}" if v else "" for v in values], padding=2, fontsize=8)
    ax.set_yticks(places, list(speeds))
    ax.set(xlabel="times faster than scikit-learn", ylim=(len(speeds) - 0.4, -0.6))
    ax.legend(frameon=False)
    plt.savefig(path, dpi=90)


def main(names, chart_path):
    print("| workload | n x d, K | type | scikit-learn, s | gmmfast | oneDAL | share of peak |")
    print("|---|---|---|--:|--:|--:|--:|")
    speeds = {}
    for name in names:
        work = WORKLOADS[name]
        theirs, want = min(measure("sklearn", name), measure("sklearn_serial", name))
        seconds, got = measure("ours", name)
        np.testing.assert_allclose(got, want, 1e-7 if work.dtype == "float64" else 1e-3)
        has_rival = find_spec("daal4py") and work.covariance in ("full", "diag")
        rival = theirs / measure("onedal", name)[0] if has_rival else 0
        speeds[name] = theirs / seconds, rival
        cells = [
            name,
            f"{work.n:,} x {work.d}, {work.k}",
            work.covariance,
            f"{theirs:.3g}",
            f"{theirs / seconds:.1f}x",
            f"{rival:.1f}x" if rival else "-",
            f"{share_of_peak(work, seconds):.0%}",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(s for s, _ in speeds.values()):.1f}x")
    if chart_path:
        chart(speeds, chart_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=" ".join(WORKLOADS))
    parser.add_argument("--chart", help="where to write a bar chart")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure_here(options.child, *options.workloads)
    else:
        main(options.workloads or list(WORKLOADS), options.chart)
