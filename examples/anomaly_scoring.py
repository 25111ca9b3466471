"""Learn what benign tumours look like, and flag the rows that are unlike them."""

import numpy as np
from sklearn.datasets import load_breast_cancer

import gmmfast

X, is_benign = load_breast_cancer(return_X_y=True)
training, new = np.split(np.random.default_rng(0).permutation(X[is_benign == 1]), [250])

detector = gmmfast.MixtureOutlierDetector(contamination=0.05, random_state=0).fit(training)

false_alarms = np.mean(detector.predict(new) == -1)
caught = np.mean(detector.predict(X[is_benign == 0]) == -1)
print(f"flagged {false_alarms:.0%} of new benign rows and {caught:.0%} of malignant ones")
