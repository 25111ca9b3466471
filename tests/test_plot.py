import matplotlib.pyplot as plt
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gmmfast
from gmmfast import BayesianGaussianMixture, GaussianMixture, plot

FRAME = pd.DataFrame(naive.blobs(d=3, gap=6.0)[0] @ np.triu(np.ones((3, 3))), columns=list("abc"))


@pytest.mark.parametrize("kind", [*naive.LAYOUTS, "VEV"])
def test_ellipses_are_at_one_and_two_sd(kind):
    model, given = GaussianMixture(3, covariance_type=kind, random_state=0).fit(FRAME), plt.gca()
    ax = plot.components(model, FRAME, columns=["c", "a"], ax=given)
    assert ax is given and (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")
    for i, ellipse in enumerate(ax.patches):
        rim = pd.DataFrame(
            ellipse.get_patch_transform().transform([[1, 0], [0.6, 0.8]]), columns=["c", "a"]
        )
        assert_allclose(model.marginal(["c", "a"]).mahalanobis(rim)[:, i // 2], (1 + i % 2) ** 2)
    assert len(ax.patches) == 6


def test_curves_sum_to_a_density():
    model = BayesianGaussianMixture(n_components=3, random_state=0).fit(FRAME)
    total, *parts = plot.components(model, FRAME, columns="a").lines
    assert_allclose(sum(part.get_ydata() for part in parts), total.get_ydata())
    assert_allclose(np.trapezoid(total.get_ydata(), total.get_xdata()), 1, atol=1e-3)
    assert_allclose(plot.density(model, FRAME, columns=0).lines[0].get_ydata(), total.get_ydata())


def test_large_data_is_sampled():
    model = GaussianMixture(3, random_state=0).fit(FRAME.to_numpy())
    rows = model.sample(500_000)[0]
    for draw in plot.components, plot.density:
        assert len(draw(model, rows).collections[-1].get_offsets()) < 10_100
    with pytest.raises(ValueError, match="one or two"):
        plot.density(model, columns=[0, 1, 2])


def test_convergence_and_selection():
    result = gmmfast.select(FRAME, range(1, 5), ["EEE", "VVV"], random_state=0)
    assert_allclose(plot.convergence(result.best_).lines[0].get_ydata(), result.best_.lower_bounds_)
    lines = plot.selection(result).lines
    assert [line.get_label() for line in lines] == ["EEE", "VVV"]
    assert min(lines[0].get_ydata()) == result.table_[0]["bic"]
