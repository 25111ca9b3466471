"""Choosing among sizes and covariance models by a criterion. `validation` chooses by a loss.

The functions of numbers also take arrays, with an entry for each data set.
"""

from typing import Any

import numpy as np

from .._em import CovarianceModel

TOO_FEW_VALUES = "undetermined: too many parameters for so few values"
TOO_FEW_ROWS = "undetermined: too few rows to give each component its covariance"


def has_rows(model: CovarianceModel, size: int, rows: Any, d: int) -> Any:
    """Return whether the rows are enough to determine the covariances."""
    return rows >= (size + d if model.layout.is_shared else size * max(model.rows_needed(d), 1))


def has_values(n_parameters: int, rows: Any, d: int) -> Any:
    """Return whether X has more values than a model has parameters."""
    return rows * d > n_parameters + 1


def rank(criterion: Any, optimism: Any, n_parameters: int, rows: Any, d: int) -> Any:
    """Return the number that models are compared by. Lower is better.

    It is the criterion without the fit's optimism. And where the p parameters are nearly as many as
    the N values in X, a fit gains more by chance than even BIC charges. It is then charged
    2 p N / (N - p - 1), as by the corrected AIC (Hurvich and Tsai, 1989).
    """
    spare = np.maximum(rows * d - n_parameters - 1, 1e-9)
    surcharge = n_parameters * np.maximum(2 * rows * d / spare - np.log(rows), 0)
    return criterion + 2 * np.maximum(optimism, 0) + surcharge
