"""Flag unusual rows by their density, with a threshold set on rows that the fit never saw.

A model scores its own training rows too well, so a threshold from those raises too many alarms.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer

import gmmfast

X, is_benign = load_breast_cancer(return_X_y=True)
X = np.log(X[:, 20:25])  # five size and texture measures, which are nearer Gaussian as logarithms
normal = np.random.default_rng(0).permutation(X[is_benign == 1])
training, held_out, new = np.split(normal, [160, 260])

model = gmmfast.select(training, random_state=0).best_
threshold = np.quantile(model.score_samples(held_out), 0.05)  # accept 5% false alarms

false_alarms = np.mean(model.score_samples(new) < threshold)
caught = np.mean(model.score_samples(X[is_benign == 0]) < threshold)
print(f"flagged {false_alarms:.0%} of new benign rows and {caught:.0%} of malignant ones")
