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

from gmmfast._kernels import records, threads
from gmmfast._kernels.team import Team
from gmmfast._search.fit import Listener

ITERATIONS = 6
WAKING = 20e-6  # seconds for each phase: several times an OpenMP barrier's on a large server
SHAPES = {
    "embeddings": Workload(overlapping, 100_000, 128, 64),
    "patches": Workload(overlapping, 100_000, 64, 200),
    "wide": Workload(overlapping, 200_000, 256, 4),
    "speech": Workload(overlapping, 100_000, 60, 2048, "diag"),
    "pruned": Workload(separated, 1_000_000, 16, 200),
}


class Schedule:
    """Stands in for the parallel shell."""

    def __init__(self):
        self.spent = self.projected = 0.0
        self.shell = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)(self.run_phase)

    def run_phase(self, _result, _exception, _take, address, workers):
        began, team = time.perf_counter(), Team.from_address(address)
        free_at = [(0.0, worker) for worker in range(workers)]
        for item in range(team.issued - team.first):
            start, (free, worker) = time.perf_counter(), free_at[0]
            records.enter(team.kernel, team.job, item, worker)
            heapq.heapreplace(free_at, (free + time.perf_counter() - start, worker))
        team.taken = team.done = team.issued
        self.projected += max(free_at)[0] + WAKING
        self.spent += time.perf_counter() - began
        return 0


def iteration(model, X, workers):
    """The median seconds of one, with its M step and extrapolation: in all, and not shared."""
    schedule, clocks = Schedule(), []

    def read_clocks(*_):
        serial = time.perf_counter() - schedule.spent
        clocks.append((serial + schedule.projected, serial))

    address = ctypes.cast(schedule.shell, ctypes.c_void_p).value
    with (
        mock.patch.multiple(threads, available=lambda: workers, shell_address=lambda: address),
        mock.patch.object(Listener, "report", read_clocks),
    ):
        model.fit(X)
    return np.median(np.diff(clocks, axis=0), axis=0)


def main(names):
    print("| n x d, K | type | one thread, s | not shared | 16 workers | 64 workers |")
    print("|---|---|--:|--:|--:|--:|")
    threads.shell_address()
    for name in names or SHAPES:
        work, steps = SHAPES[name], ITERATIONS * (4 if name == "pruned" else 1)
        model, X = work.fitted(0)
        model.set_params(tol="auto", max_iter=steps)
        alone, means = iteration(model, X, 1)[0], model.means_
        (few, _), (many, serial) = (iteration(model, X, workers) for workers in (16, 64))
        assert np.array_equal(model.means_, means)
        shape = f"{work.n:,} x {work.d}, {work.k:,}"
        figures = f"{alone:.2f} | {serial / alone:.2%} | {alone / few:.1f}x | {alone / many:.0f}x"
        print(f"| {shape} | {work.covariance}{', pruned' * (name == 'pruned')} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
