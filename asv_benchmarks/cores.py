"""Project the speed of large fits on many cores, from a machine that has few.

    python cores.py [SHAPE ...]

The fit is laid out for 16 or 64 workers. Each piece that they would share is then run and timed on
this one thread, and given to the worker that would be free first. Whatever is not shared counts in
full. An iteration is compared with an ordinary one on one thread. It leaves out competition for
memory, and allows a fixed time for waking the workers.
"""

import ctypes
import heapq
import sys
import time
from unittest import mock

import numpy as np
from benchmarks.workloads import Workload, overlapping, separated

from gmmfast._kernels import threads
from gmmfast._kernels.compiler import records
from gmmfast._kernels.threads import shell, waking
from gmmfast._kernels.threads.team import Team
from gmmfast._search.fit_settings import Listener

ITERATIONS = 4
WAKING = 20e-6  # seconds for each phase: several times an OpenMP barrier's on a large server
SHAPES = {
    "embeddings": Workload(overlapping, 100_000, 128, 64),
    "patches": Workload(overlapping, 100_000, 64, 200),
    "wide": Workload(overlapping, 400_000, 256, 4),
    "speech": Workload(overlapping, 100_000, 60, 2048, "diag"),
    "pruned": Workload(separated, 1_000_000, 16, 200),
}


def record(model, X, workers):
    """For each iteration of a fit, a list: the seconds outside the shared phases, and then those of
    each phase's pieces."""
    iterations, phases, spent, last = [], [], 0.0, 0.0

    @ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)
    def timed_shell(_result, _exception, _take, address, _count):
        nonlocal spent
        clocks, team = [time.perf_counter()], Team.from_address(address)
        for item in range(team.issued - team.first):
            records.enter(team.kernel, team.job, item, item % workers)
            clocks.append(time.perf_counter())
        team.taken = team.done = team.issued
        phases.append(np.diff(clocks))
        spent += time.perf_counter() - clocks[0]
        return 0

    def report(*_):
        nonlocal last
        before, last = last, time.perf_counter() - spent
        iterations.append([np.array([last - before]), *phases])
        phases.clear()

    address = ctypes.cast(timed_shell, ctypes.c_void_p).value
    with (
        mock.patch.object(threads, "available", lambda: workers),
        mock.patch.object(waking, "shell_for", lambda _: address),
        mock.patch.object(Listener, "report", report),
    ):
        model.fit(X)
    return iterations[1:]  # the first includes the checks of the input


def makespan(pieces, workers):
    free_at = [0.0] * workers
    for piece in pieces:
        heapq.heapreplace(free_at, free_at[0] + piece)
    return max(free_at) + WAKING


def projected(first, second, workers):
    """Seconds of one iteration, from two recordings of it.

    A pause of the machine in one piece would stall every worker on paper. So each piece takes the
    lesser of its two times, scaled so that the phase keeps their mean in all.
    """
    serial, *phases = (
        np.minimum(a, b) * (a + b).sum() / 2 / np.minimum(a, b).sum()
        for a, b in zip(first, second, strict=True)
    )
    return serial[0] + sum(makespan(pieces, workers) for pieces in phases)


def main(names):
    print("| n x d, K | type | one thread, s | 16 workers | 64 workers |\n|---|---|--:|--:|--:|")
    shell.address()
    for name in names or SHAPES:
        work, steps = SHAPES[name], ITERATIONS * (5 if name == "pruned" else 1)
        model, X = work.fitted(0)
        model.set_params(tol="auto", max_iter=steps)
        seconds, means = {}, set()
        for workers in 16, 1, 64:
            pairs = zip(record(model, X, workers), record(model, X, workers), strict=True)
            seconds[workers] = np.median([projected(*pair, workers) for pair in pairs])
            means.add(model.means_.tobytes())
        assert len(means) == 1
        cells = (
            f"{work.n:,} x {work.d}, {work.k:,}",
            work.covariance + ", pruned" * (name == "pruned"),
        )
        figures = f"{seconds[1]:.2f}", *(f"{seconds[1] / seconds[w]:.1f}x" for w in (16, 64))
        print("|", " | ".join([*cells, *figures]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
