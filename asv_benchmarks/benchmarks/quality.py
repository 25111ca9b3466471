"""How good the default fit's answer is. Each figure is a mean over seeds, and lower is better."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score

from .families import FAMILIES
from .references import Gaussians, from_truth, steps_of, with_best_ridge
from .tables import TABLES

SEEDS, TABLE_SEEDS = range(20), range(3)


class Losses(NamedTuple):
    """What the default fit gives up against a reference."""

    labels: float  # in the adjusted Rand index
    score: float  # in nats for each held-out row
    gap: float = 0.0  # in nats on all the rows, against EM from the true labels


def on_family(name, seed):
    """Return the losses against the Gaussians of the true clusters."""
    from gmmfast import GaussianMixture

    family = FAMILIES[name]
    X, truth = family.draw(np.random.default_rng(seed))
    rows, new, truth, steps = X[::2], X[1::2], truth[::2], steps_of(X)
    settings = {"n_components": truth.max() + 1, "covariance_type": family.covariance}
    settings |= {"noise": family.noise} if family.noise else {}
    with warnings.catch_warnings(action="ignore"):
        model = GaussianMixture(random_state=seed, **settings).fit(rows)
        known = GaussianMixture(tol=1e-8, **settings).fit(rows, init_labels=truth)
    reference = from_truth(rows, truth, family.covariance, new, steps)
    in_clusters = truth >= 0
    theirs, ours = (
        adjusted_rand_score(truth[in_clusters], each.joints(rows[in_clusters], steps).argmax(0))
        for each in (reference, Gaussians.of(model))
    )
    score = reference.score(new, steps) - Gaussians.of(model).score(new, steps)
    # A shrunk covariance gives up likelihood on its own rows, for that of new ones.
    judged = new if getattr(model, "shrinkage_", np.zeros(1)).any() else rows
    gap = Gaussians.of(known).score(judged, steps) - Gaussians.of(model).score(judged, steps)
    return Losses(theirs - ours, score, max(gap, 0) * len(rows))


def on_table(name, seed):
    """Return the losses against scikit-learn: its default's labels, and its best ridge's score."""
    from gmmfast import GaussianMixture

    X, classes = TABLES[name]()
    size, steps = len(np.unique(classes)), steps_of(X)
    kept, left = np.split(np.random.default_rng(seed).permutation(len(X)), [len(X) * 4 // 5])
    with warnings.catch_warnings(action="ignore"):
        models = [
            kind(size, random_state=seed).fit(X[kept])
            for kind in (mixture.GaussianMixture, GaussianMixture)
        ]
    theirs, ours = (adjusted_rand_score(classes[kept], each.predict(X[kept])) for each in models)
    reference = with_best_ridge(X[kept], size, seed, X[left], steps)
    score = reference.score(X[left], steps) - Gaussians.of(models[1]).score(X[left], steps)
    return Losses(theirs - ours, score)


def mean_losses(name):
    """Return those of a family, or of a table, whose name begins with "table_"."""
    if name in FAMILIES:
        return Losses(*np.mean([on_family(name, seed) for seed in SEEDS], 0))
    table = name.removeprefix("table_")
    return Losses(*np.mean([on_table(table, seed) for seed in TABLE_SEEDS], 0))


NAMES = [*FAMILIES, *(f"table_{name}" for name in TABLES)]


class Quality:
    param_names = ("data",)
    params = (NAMES,)
    timeout = 600

    def setup_cache(self):
        return {name: mean_losses(name) for name in NAMES}

    def track_labels_lost(self, figures, name):
        return figures[name].labels

    def track_held_out_score_lost(self, figures, name):
        return figures[name].score

    def track_gap_to_best_known(self, figures, name):
        return figures[name].gap

    track_labels_lost.unit = "adjusted Rand index"
    track_held_out_score_lost.unit = "nats per row"
    track_gap_to_best_known.unit = "nats"
