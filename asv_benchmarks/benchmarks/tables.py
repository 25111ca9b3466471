"""Real tables that scikit-learn and statsmodels ship. Most have flags, counts or ratings."""

from functools import partial

import numpy as np
from sklearn import datasets

MOST_ROWS = 1500


def bundled(name):
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def surveyed(name, target, *unused):
    import statsmodels.datasets

    frame = getattr(statsmodels.datasets, name).load_pandas().data.drop(columns=list(unused))
    frame = frame.sample(min(len(frame), MOST_ROWS), random_state=0)
    return frame.drop(columns=target).to_numpy(float), frame[target].to_numpy()


def halved(load, *arguments):
    """Return the rows, and whether each one's target lies above the median."""
    X, target = load(*arguments)
    return X, target > np.median(target)


TABLES = {  # each gives rows and their classes
    **{name: partial(bundled, name) for name in ("iris", "wine", "breast_cancer", "digits")},
    "diabetes": partial(halved, bundled, "diabetes"),
    "fair": partial(halved, surveyed, "fair", "affairs"),
    "randhie": partial(halved, surveyed, "randhie", "mdvis"),
    "star98": partial(halved, surveyed, "star98", "NABOVE", "NBELOW"),
    "anes96": partial(surveyed, "anes96", "vote", "logpopul"),
}
