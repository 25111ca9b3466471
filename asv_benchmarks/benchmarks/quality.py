"""How good the default fit's answer is. Each figure is a mean over seeds, and lower is better."""

import warnings

import numpy as np

from .families import FAMILIES

SEEDS = range(20)


def clusters_missed(truth, labels):
    """True clusters that are not the main part of the component that takes most of their rows."""
    truth, labels = (each[(truth >= 0) & (labels >= 0)] for each in (truth, labels))  # not noise
    table = np.zeros((truth.max() + 1, max(truth.max(), labels.max()) + 1))
    np.add.at(table, (truth, labels), 1)
    return np.sum(table.argmax(0)[table.argmax(1)] != np.arange(len(table)))


def measure(name, seed):
    """The gap to the best known fit, which is EM from the true labels; clusters missed; and the
    held-out loss."""
    from gmmfast import GaussianMixture

    X, truth = FAMILIES[name].draw(np.random.default_rng(seed))
    rows, held_out, truth = X[::2], X[1::2], truth[::2]
    settings = {"n_components": truth.max() + 1, "covariance_type": FAMILIES[name].covariance}
    settings |= {"noise": noise} if (noise := FAMILIES[name].noise) else {}
    with warnings.catch_warnings(action="ignore"):
        model = GaussianMixture(random_state=seed, **settings).fit(rows)
        known = GaussianMixture(tol=1e-8, **settings).fit(rows, init_labels=truth)
    # A shrunk covariance gives up likelihood on its own rows, for that of new ones.
    judged = held_out if getattr(model, "shrinkage_", np.zeros(1)).any() else rows
    gap = max(known.score(judged) - model.score(judged), 0) * len(rows)
    return gap, clusters_missed(truth, model.predict(rows)), -model.score(held_out)


class Quality:
    param_names = ("family",)
    params = (list(FAMILIES),)
    timeout = 600

    def setup_cache(self):
        return {name: np.mean([measure(name, seed) for seed in SEEDS], 0) for name in FAMILIES}

    def track_gap_to_best_known(self, figures, name):
        return figures[name][0]

    def track_clusters_missed(self, figures, name):
        return figures[name][1]

    def track_held_out_loss(self, figures, name):
        return figures[name][2]

    track_gap_to_best_known.unit = "nats"
    track_clusters_missed.unit = "clusters"
    track_held_out_loss.unit = "nats per row"
