import matplotlib.pyplot as plt
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture
from sklearn.datasets import load_wine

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


def test_pairs_of_scikit_learns_model():
    model = mixture.BayesianGaussianMixture(n_components=3, random_state=0).fit(FRAME)
    axes = plot.pairs(model, FRAME)
    assert (
        [ax.get_xlabel() for ax in axes[-1]] == [ax.get_ylabel() for ax in axes[:, 0]] == [*"abc"]
    )
    assert_allclose([e.center for e in axes[2, 0].patches[::2]], model.means_[:, [0, 2]])
    assert_allclose(axes[2, 0].collections[0].get_offsets(), FRAME[["a", "c"]])
    (legend,) = axes[0, 0].figure.legends
    assert [text.get_text() for text in legend.texts] == [f"component {k}" for k in range(3)]
    assert len(plot.components(model, FRAME).get_legend().texts) == 3


@pytest.mark.parametrize("cls", [GaussianMixture, mixture.GaussianMixture])
@pytest.mark.parametrize("draw", [plot.components, plot.density])
def test_a_spike_does_not_flatten_a_curve(cls, draw):
    rows = np.r_[np.random.default_rng(0).normal(10, 1, 800), np.zeros(200)][:, None]
    assert 0.32 < draw(cls(2, random_state=0).fit(rows), rows).get_ylim()[1] < 0.6


@pytest.mark.filterwarnings("ignore:The winner")
def test_a_far_worse_model_runs_off_the_top_and_colours_stay():
    X, kinds = load_wine().data, ["spherical", "VVI", "EEE"]
    results = (gmmfast.select(X, range(1, 9), some, random_state=0) for some in (kinds, ["diag"]))
    ax, other = map(plot.selection, results)
    worst, diagonal, _ = ax.lines
    assert np.nanmin(diagonal.get_ydata()) < ax.get_ylim()[1] < np.nanmin(worst.get_ydata())
    assert ax.get_title("right") == "off the top: spherical"
    assert_allclose(diagonal.get_color(), other.lines[0].get_color())


def test_extreme_scales_and_rare_clusters():
    covariance = np.array([[1e-12, 9e2], [9e2, 1e18]])
    model = GaussianMixture.from_parameters([1 - 1e-5, 1e-5], np.zeros((2, 2)), covariance, "tied")
    ellipses = plot.components(model).patches
    rim = ellipses[0].get_patch_transform().transform([[1, 0], [0.6, 0.8]])
    assert len(ellipses) == 4
    assert_allclose(model.mahalanobis(rim), 1)
