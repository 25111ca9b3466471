"""A variational mixture's prior and posterior, and the constants that its E step takes."""

import math

from ..compiler import Doubles, Kernel, Record, routine
from ..compiler.workspace import array, constant, part
from ..gamma import digamma
from ..vectors import total
from .model import MixtureRecord


class PosteriorRecord(Record):
    size: int = constant("K")
    d: int = constant()
    is_process: int  # stick-breaking Dirichlet process; otherwise a Dirichlet distribution
    concentration: Doubles = array(2, "K")  # a Dirichlet has the first row only
    mean_precision: Doubles = array("K")
    degrees: Doubles = array("K")
    log_weights: Doubles = array("K")


class VariationalRecord(Record):
    update: int  # the kernels of `variational`
    evaluate: int
    # The prior.
    concentration: float
    mean: Doubles
    mean_precision: float
    degrees: float
    scatter: Doubles
    # Of the last update.
    posterior: PosteriorRecord = part()
    is_definite: int
    updated: MixtureRecord = part()  # by `evaluate`
    bound: float


@routine
def find_log_weights(posterior: PosteriorRecord) -> None:
    """E[log w_k] + (E[log det P_k] - log det E[P_k] - d / mean_precision_k) / 2."""
    size, d = posterior.size, posterior.d
    taken, left = posterior.concentration, posterior.concentration + size
    whole = digamma(total(taken, size))
    earlier = 0.0  # the expected logarithm of the stick that is left
    for k in range(size):
        if posterior.is_process:
            whole = digamma(taken[k] + left[k])
        gap = -d * math.log(posterior.degrees[k] / 2) - d / posterior.mean_precision[k]
        for j in range(d):
            gap += digamma((posterior.degrees[k] - j) / 2)
        posterior.log_weights[k] = digamma(taken[k]) - whole + earlier + gap / 2
        if posterior.is_process:
            earlier += digamma(left[k]) - whole


@Kernel
def log_weights_once(posterior: PosteriorRecord) -> None:
    find_log_weights(posterior)
