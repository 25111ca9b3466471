"""Pictures of fitted mixtures. Needs matplotlib, which the ``plot`` extra installs.

Each function draws on the Axes that it is given, or on a new one, and returns it. A model may be
scikit-learn's. Large data is drawn from a sample, and some of a model's columns by their marginal.
"""

from ._fitting import convergence, selection
from ._mixtures import components, density, pairs

__all__ = ["components", "convergence", "density", "pairs", "selection"]
