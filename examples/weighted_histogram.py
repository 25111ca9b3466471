"""Fit two peaks to a histogram: each bin's centre is a row, and its count is the row's weight."""

import matplotlib.pyplot as plt
import numpy as np

import gmmfast

truth = gmmfast.GaussianMixture.from_parameters([0.7, 0.3], [[10], [14]], [1, 2.25], "spherical")
counts, edges = np.histogram(truth.sample(1_000_000, random_state=0)[0], bins=60)
centres = ((edges[1:] + edges[:-1]) / 2)[:, None]

model = gmmfast.GaussianMixture(2, random_state=0).fit(centres, sample_weight=counts)

# Moving values to their bin's centre adds width^2 / 12 to each variance (Sheppard's correction).
variances = model.covariances_.ravel() - np.diff(edges)[0] ** 2 / 12
for k in np.argsort(model.means_[:, 0]):
    mean, sd = model.means_[k, 0], np.sqrt(variances[k])
    print(f"weight {model.weights_[k]:.2f}, mean {mean:.1f}, sd {sd:.1f}")

gmmfast.plot.components(model, centres, sample_weight=counts)
plt.savefig("weighted_histogram.png")
