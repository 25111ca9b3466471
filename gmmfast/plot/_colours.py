"""A colour for each component, and for each covariance model."""

import matplotlib.pyplot as plt
import numpy as np

NOISE = 0.35, 0.35, 0.35


def palette(count: int) -> np.ndarray:
    """(count, 3). Up to 18, a number's colour does not depend on the count."""
    if count > 18:
        return plt.get_cmap("turbo")(np.linspace(0.05, 0.95, count))[:, :3]
    strong = [0, 2, 4, 6, 8, 10, 12, 16, 18]  # without grey, which is the noise's
    return np.array(plt.get_cmap("tab20")([*strong, *(i + 1 for i in strong)]))[:count, :3]
