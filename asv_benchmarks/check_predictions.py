"""The pipeline estimators on real tables, beside the simplest of their kind.

Prints Markdown tables, and fails if a default loses. The tables are those that scikit-learn and
statsmodels ship. Losses are cross-validated in five folds.
"""

import sys
import warnings

import numpy as np
from benchmarks.tables import TABLES
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, cross_val_score

import gmmfast

FOLDS, STRATIFIED = (kind(5, shuffle=True, random_state=0) for kind in (KFold, StratifiedKFold))


def log_losses(X, y):
    models = gmmfast.MixtureClassifier(random_state=0), LinearDiscriminantAnalysis()
    return [-cross_val_score(m, X, y, cv=STRATIFIED, scoring="neg_log_loss").mean() for m in models]


def explained(X):
    """Of the column that has the most values, by the others."""
    j = np.argmax([len(np.unique(column)) for column in X.T])
    models = gmmfast.MixtureRegressor(random_state=0), LinearRegression()
    return [cross_val_score(m, np.delete(X, j, 1), X[:, j], cv=FOLDS).mean() for m in models]


def imputed(X):
    """The root mean squared error in sd, with 15% of the values hidden."""
    X = X[:600, X[:600].std(0) > 0]
    X = (X - X.mean(0)) / X.std(0)
    is_gap = np.random.default_rng(0).random(X.shape) < 0.15
    models = gmmfast.MixtureImputer(random_state=0), IterativeImputer(), KNNImputer()
    errors = [(m.fit_transform(np.where(is_gap, np.nan, X)) - X)[is_gap] for m in models]
    return np.sqrt(np.mean(np.square(errors), 1))


def false_alarms(X):
    labels = cross_val_predict(gmmfast.MixtureOutlierDetector(random_state=0), X, cv=FOLDS)
    return np.mean(labels == -1)


def main():
    warnings.simplefilter("ignore")
    print("| table | log loss (LDA) | R² (least squares) | imputed (iterative, KNN) | alarms |")
    print("|---|--:|--:|--:|--:|")
    found = []
    for name, load in TABLES.items():
        X, y = load()
        found.append([*log_losses(X, y), *explained(X), *imputed(X), false_alarms(X)])
        line = "| {} | {:.3f} ({:.3f}) | {:.3f} ({:.3f}) | {:.2f} ({:.2f}, {:.2f}) | {:.1%} |"
        print(line.format(name, *found[-1]), flush=True)
    print(line.format("mean", *np.mean(found, 0)))
    loss, lda, r2, least_squares, error, iterative, neighbours, alarms = np.transpose(found)
    is_met = {
        "classifier": (loss < lda + 0.02).all() and loss.mean() < lda.mean(),
        "regressor": (r2 > least_squares - 0.01).all(),
        "imputer": error.mean() < min(iterative.mean(), neighbours.mean()),
        "detector": (np.abs(alarms - 0.05) <= 0.02).all(),
    }
    failed = [name for name in is_met if not is_met[name]]
    return f"Worse than allowed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
