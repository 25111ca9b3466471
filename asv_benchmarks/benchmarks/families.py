"""Kinds of data on which a default fit can go wrong. Each draws rows and their true clusters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import special_ortho_group
from sklearn import datasets


class Family(NamedTuple):
    draw: Callable  # a generator -> rows, labels; half of the rows are held out
    covariance: str = "full"
    noise: str | None = None


def around(rng, centres, sizes):
    """Unit Gaussians, with twice these numbers of rows."""
    labels = np.repeat(np.arange(len(centres)), 2 * np.broadcast_to(sizes, len(centres)))
    return np.asarray(centres)[labels] + rng.normal(size=(len(labels), len(centres[0]))), labels


def overlapping(rng):
    return around(rng, rng.normal(0, 2, (6, 3)), rng.integers(80, 400, 6))


def uneven(rng):
    return around(rng, rng.uniform(0, 20, (30, 8)), np.geomspace(30, 600, 30).astype(int))


def grid(rng):
    return around(rng, 4.4 * np.indices((8, 8)).reshape(2, -1).T, 300)


def shapes(rng):
    """Each cluster has a covariance of its own."""
    X, labels = around(rng, np.zeros((5, 4)), rng.integers(60, 300, 5))
    maps, centres = rng.normal(size=(5, 4, 4)), rng.normal(0, 2.5, (5, 4))
    return np.einsum("nij,nj->ni", maps[labels], X) + centres[labels], labels


def units(rng):
    """Columns without clusters, in units that dwarf those with them."""
    X, labels = around(rng, np.c_[rng.normal(0, 5, (5, 2)), np.zeros((5, 10))], 150)
    return X * np.r_[1, 1, 10 ** rng.uniform(1, 4, 10)], labels


def sheared(rng):
    X, labels = around(rng, 6 * np.eye(2, 10), 300)
    turn = special_ortho_group(10, seed=rng).rvs
    return X @ turn() * np.geomspace(1, 1000, 10) @ turn(), labels


def tail(rng):
    """A small cluster on the flank of a large one."""
    return around(rng, [[0, 0], [3.5, 0]], [2000, 60])


def plateau(rng):
    return around(rng, [[0], [2]], [90_000, 10_000])


def rare(rng):
    centres = np.array([[0, 0, 0], [10, 0, 0], [0, 12, 0], [0, 12, 9]])
    return around(rng, centres, [70_000, 30_000, 120, 40])


def remote(rng):
    """Two small clusters so far out that one sampled row of each takes a k-means centre."""
    return around(rng, [[0, 0], [9, 0], [0, 900], [9, 909]], [60_000, 40_000, 50, 50])


def speck(rng):
    """A few rows, far from many."""
    return around(rng, 14 * np.eye(6), [900, 800, 700, 600, 500, 9])


def beside(columns):
    def draw(rng):
        X, labels = around(rng, rng.normal(0, 3, (3, 4)), 600)
        return np.c_[X, columns(rng, len(X))], labels

    return draw


def zeros(rng):
    X, labels = around(rng, [[0], [5], [10]], [350, 90, 60])
    return X * (labels > 0)[:, None], labels


def wide(rng):
    """Fewer rows in a cluster than columns, or hardly more; the columns are correlated."""
    X, labels = around(rng, rng.normal(0, 1.2, (3, 60)), rng.integers(30, 90, 3))
    return X + rng.normal(size=(len(X), 3)) @ rng.normal(0, 0.5, (3, 60)), labels


def saturated(rng):
    """Some of the upper cluster's readings lie on a detector's limit."""
    X, labels = around(rng, [[0], [5]], [1400, 600])
    return np.where((rng.random(len(X)) < 0.15 * labels)[:, None], 10.5, X), labels


def counts(rng):
    """On a log scale: a background that is mostly zeros, and a few carriers."""
    labels = np.repeat([0, 1], [4000, 80])
    return np.log1p(rng.poisson(0.1 + 60 * labels))[:, None], labels


def clump(rng):
    X, labels = around(rng, np.zeros((2, 3)), [3000, 150])
    return np.where(labels[:, None], X / 20 + rng.normal(0, 0.5, 3), X), labels


def clutter(rng):
    """Four rows in five are noise, which has the label -1."""
    X, labels = around(rng, 9 * np.indices((2, 2)).reshape(2, -1).T, 80)
    return np.r_[X, rng.uniform(-15, 25, (2560, 2))], np.r_[labels, np.full(2560, -1)]


def rounded(rng):
    """Recorded to whole numbers, which lie one sd apart."""
    X, labels = around(rng, 5 * np.eye(3), [300, 200, 100])
    return X.round(), labels


def heavy_tailed(rng):
    X, labels = around(rng, np.zeros((3, 4)), 300)
    return X / np.sqrt(rng.chisquare(6, (len(X), 1)) / 6) + 7 * np.eye(3, 4)[labels], labels


def clipped(rng):
    """A third of all values are zero, since none may be negative."""
    X, labels = heavy_tailed(rng)
    return X.clip(0), labels


def sparse(rng):
    """A column that says nothing of the clusters is mostly zeros."""
    X, labels = heavy_tailed(rng)
    X[:, 3] *= rng.random(len(X)) < 0.3
    return X, labels


def ratings(rng):
    """Answers from 0 to 10, half of which are the nearest of 0, 5 and 10."""
    X, labels = around(rng, [[1] * 6, [4.5] * 3 + [1.5] * 3, [5] * 6], 170)
    X = (1.7 * X).round().clip(0, 10)
    return np.where(rng.random(X.shape) < 0.5, 5 * (X / 5).round(), X), labels


def wine(rng):
    """Real rows, which have no held-out half: that is the same rows again."""
    X, labels = datasets.load_wine(return_X_y=True)
    return np.repeat(X, 2, axis=0), np.repeat(labels, 2)


FAMILIES = {
    draw.__name__: Family(draw)
    for draw in (
        overlapping,
        uneven,
        grid,
        shapes,
        units,
        sheared,
        tail,
        plateau,
        rare,
        remote,
        speck,
        saturated,
        counts,
        clump,
        rounded,
        clipped,
        sparse,
        ratings,
    )
} | {
    "flag": Family(beside(lambda rng, n: rng.random(n) < 0.002)),
    "one_hot": Family(beside(lambda rng, n: rng.multinomial(1, [0.5, 0.3, 0.19, 0.01], n))),
    "clutter": Family(clutter, noise="uniform"),
    "zeros": Family(zeros),
    "wide": Family(wide),
    "wine": Family(wine),
    "uneven_diag": Family(uneven, "diag"),
    "units_tied": Family(units, "tied"),
}
