"""Fail if the default fit's answers on the quality benchmark are worse than they were."""

import sys

import numpy as np
from benchmarks.families import FAMILIES
from benchmarks.quality import SEEDS, measure

# The most mean gap to the best known fit, in nats, where it is over one. Each is about a quarter
# above what the fit reaches, since another CPU's rounding can send one seed to another maximum.
MOST_GAP = {"overlapping": 1.5, "units": 25, "units_tied": 3}


def main():
    failed = []
    for name in FAMILIES:
        gap, missed, loss = np.mean([measure(name, seed) for seed in SEEDS], 0)
        print(f"{name:12} gap {gap:5.1f}  clusters missed {missed:4.2f}  held-out loss {loss:8.3f}")
        if not gap <= MOST_GAP.get(name, 1):
            failed.append(name)
    return f"Worse than allowed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
