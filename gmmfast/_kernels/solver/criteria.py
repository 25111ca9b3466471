"""How `select` and `fit_many` choose among models. Python calls these routines as they are."""

import math

from ..compiler import routine

CRITERIA = "aic", "bic", "icl"
AIC, BIC, ICL = range(3)


@routine
def criterion(kind: int, log_likelihood: float, weight: float, n_parameters: int) -> float:
    """For ICL, the likelihood is that of the rows with their labels."""
    return -2 * log_likelihood + n_parameters * (2.0 if kind == AIC else math.log(weight))


@routine
def penalty(optimism: float, weight: float, n_parameters: int, d: int) -> float:
    """What is added to a criterion to rank a fit.

    Where parameters are nearly as many as the N values in the data, a fit gains more by chance than
    even BIC charges: 2 p N / (N - p - 1) on its scale (Hurvich and Tsai, 1989). A model whose
    penalty is infinite is fitted only if it is the simplest.
    """
    spare = weight * d - n_parameters - 1
    if not spare > 0:
        return math.inf
    return 2 * max(optimism, 0.0) + n_parameters * max(
        2 * (weight * d / spare) - math.log(weight), 0.0
    )


@routine
def has_rows(rows: float, size: int, d: int, rows_each: int, is_tied: int) -> int:
    """Enough to determine the covariances."""
    return rows >= (size + d if is_tied else size * max(rows_each, 1))
