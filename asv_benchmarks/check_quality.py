"""Fail if the default fit loses more labels, held-out score or likelihood than it may.

python check_quality.py [NAME ...]
"""

import sys

from benchmarks.quality import NAMES, Losses, mean_losses
from joblib import Parallel, delayed

USUAL = Losses(labels=0.02, score=0.05, gap=1)
# The true clusters' Gaussians know the labels, so where clusters overlap no fit can match them.
# A negative limit is a lead to keep: those on scores fail if the regulariser gets worse. Each limit
# leaves some room, since another CPU's rounding can send one seed to another maximum.
LIMITS = {
    "overlapping": USUAL._replace(labels=0.09, gap=1.5),
    "units": USUAL._replace(labels=0.15, gap=8),
    "units_tied": USUAL._replace(labels=0.04, gap=3),
    "tail": USUAL._replace(labels=0.03),
    "saturated": USUAL._replace(labels=0.07),
    "one_hot": USUAL._replace(labels=0.07),
    "counts": USUAL._replace(score=0.3),  # the reference is narrower than the counts' spacing
    "clipped": USUAL._replace(gap=1.5),  # on one seed, heavy tails give a second maximum
    "ratings": USUAL._replace(score=0.07),
    "wine": USUAL._replace(score=0.55),  # it is scored on its own rows, where shrinkage loses
    "wide": USUAL._replace(score=-4),
    "table_iris": USUAL._replace(score=0.1),  # only 30 rows are held out
    "table_wine": USUAL._replace(labels=-0.3),
    "table_breast_cancer": USUAL._replace(labels=-0.05),
    "table_digits": USUAL._replace(labels=-0.1, score=-1),
    "table_star98": USUAL._replace(score=-3),
}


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
