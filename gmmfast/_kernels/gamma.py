"""The logarithm of the gamma function and its first two derivatives, to about 1e-12.

Each recurs upwards, and then takes Stirling's series.
"""

import math

from .compiler import routine

_SERIES_FROM = 12.0


@routine
def log_gamma(x: float) -> float:
    product = 1.0
    while x < _SERIES_FROM:
        product *= x
        x += 1
    y = 1 / (x * x)
    series = (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y / 1680))) / x
    return (x - 0.5) * math.log(x) - x + math.log(math.sqrt(2 * math.pi) / product) + series


@routine
def digamma(x: float) -> float:
    steps = 0.0
    while x < _SERIES_FROM:
        steps += 1 / x
        x += 1
    y = 1 / (x * x)
    return math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y / 240))) - steps


@routine
def trigamma(x: float) -> float:
    steps = 0.0
    while x < _SERIES_FROM:
        steps += 1 / (x * x)
        x += 1
    y = 1 / (x * x)
    return (1 + 0.5 / x + y * (1 / 6 - y * (1 / 30 - y * (1 / 42 - y / 30)))) / x + steps
