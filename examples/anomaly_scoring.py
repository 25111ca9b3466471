"""Learn what benign tumours look like, and flag the rows that are unlike them."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import KFold

import gmmfast

X, is_benign = load_breast_cancer(return_X_y=True)
benign, malignant = X[is_benign == 1], X[is_benign == 0]

flagged = []
for training, new in KFold(10, shuffle=True, random_state=0).split(benign):
    detector = gmmfast.MixtureOutlierDetector(contamination=0.05, random_state=0)
    detector.fit(benign[training])
    flagged.append([np.mean(detector.predict(rows) == -1) for rows in (benign[new], malignant)])

false_alarms, caught = np.mean(flagged, axis=0)
print(f"flagged {false_alarms:.0%} of new benign rows and {caught:.0%} of malignant ones")
