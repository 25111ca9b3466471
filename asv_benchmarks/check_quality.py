"""Fail if the default fit loses more labels, held-out score or likelihood than it may.

python check_quality.py [NAME ...]
"""

import sys

from benchmarks.quality import NAMES, Losses, mean_losses
from joblib import Parallel, delayed

USUAL = Losses(labels=0.02, score=0.05, gap=1)
LIMITS = {}


def main(names):
    failed = []
    found = Parallel(-1)(map(delayed(mean_losses), names))
    for name, losses in zip(names, found, strict=True):
        print("{:20} labels {:6.3f}  held-out score {:7.3f}  gap {:5.1f}".format(name, *losses))
        limits = LIMITS.get(name, USUAL)
        for figure, loss, limit in zip(Losses._fields, losses, limits, strict=True):
            if not loss <= limit:
                failed.append(f"{name} ({figure})")
    return f"Worse than allowed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or NAMES))
