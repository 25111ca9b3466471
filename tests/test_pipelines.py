"""The classifier, the regressor and the imputer."""

import iris_reference
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import config_context, datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from test_pickles import through_file

from gmmfast import (
    GaussianMixture,
    MixtureClassifier,
    MixtureImputer,
    MixtureOutlierDetector,
    MixtureRegressor,
)

CLASSES = [MixtureClassifier, MixtureRegressor, MixtureImputer, MixtureOutlierDetector]
IRIS, SPECIES = datasets.load_iris(as_frame=True, return_X_y=True)


@estimator_checks.parametrize_with_checks([cls() for cls in CLASSES])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", CLASSES)
def test_feature_names_and_failed_fits(cls):
    estimator_checks.check_dataframe_column_names_consistency(cls.__name__, cls())
    model = cls(2).fit(IRIS, SPECIES)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="infinity in column 'petal length"):
        model.fit(IRIS.iloc[:, 2:].replace(1.4, np.inf), SPECIES)
    assert all(vars(model)[name] is value for name, value in before.items())


def test_the_classifier_matches_mclust_on_iris():
    model = MixtureClassifier(random_state=0).fit(IRIS[::2], SPECIES[::2])
    assert (
        model.predict(IRIS[1::2]) != SPECIES[1::2]
    ).sum() <= iris_reference.CLASSIFIER_ERRORS + 2


@pytest.mark.parametrize(
    ("size", "rows", "least"), [(2, 0.75, 0.98), ("auto", 0.75, 0.98), ("auto", 50, 0.8)]
)
def test_the_classifier_is_sound_on_the_digits(size, rows, least):
    X, y = datasets.load_digits(return_X_y=True)
    X, new, y, truth = train_test_split(X, y, train_size=rows, stratify=y, random_state=0)
    assert MixtureClassifier(size, random_state=0).fit(X, y).score(new, truth) > least


def test_with_many_rows_it_is_quadratic_discriminant_analysis():
    X, y = naive.blobs(sizes=(9000, 3000), gap=2.0)
    X[y == 1] *= [1, 2]
    want = QuadraticDiscriminantAnalysis().fit(X, y).predict_proba(X)
    assert_allclose(MixtureClassifier(random_state=0).fit(X, y).predict_proba(X), want, atol=2e-3)


@pytest.mark.parametrize("kind", ["full", "VEI", ["tied", "diag"]])
def test_the_classifier_finds_each_classs_clusters(kind):
    """The classes alternate along a line, so that no fewer components tell them apart."""
    clusters = np.repeat(range(6), [90] * 5 + [1])
    X = np.random.default_rng(0).normal(size=(451, 2)) + np.outer(clusters, [6, 0])
    y = np.array(list("ababac"))[clusters]
    model = MixtureClassifier(covariance_type=kind, random_state=0).fit(X, y)
    assert [len(m.weights_) for m in model.mixtures_] == [3, 3, 1] and model.score(X, y) > 0.99
    assert_allclose(np.sort(model.mixtures_[0].means_[:, 0]), [0, 12, 24], atol=0.3)


@pytest.mark.parametrize("kind", ["full", "VEI", ["tied", "diag"]])
def test_the_classifier_is_bayes_rule_on_its_mixtures(kind):
    X, clusters = naive.blobs(sizes=(90, 90, 90, 90, 1), gap=9.0)
    y = np.array(["a", "a", "b", "a", "c"])[clusters]
    model = MixtureClassifier(covariance_type=kind, random_state=0).fit(X, y)
    assert model.score(X, y) == 1 and len(model.mixtures_[2].weights_) == 1
    logs = np.transpose([naive.log_density(X, *naive.parameters(m)) for m in model.mixtures_])
    bayes = softmax(logs / model.temperature_ + np.log(model.class_prior_), 1)
    assert_allclose(
        model.predict_proba(X), bayes + model.doubt_ * (model.class_prior_ - bayes), atol=1e-9
    )


def test_the_classifier_ignores_units_and_constant_columns_and_takes_gaps():
    X = IRIS.mask(np.random.default_rng(0).random(IRIS.shape) < 0.1).to_numpy(copy=True)[30:]
    other = np.c_[X * [1e-6, 1, 1e3, 1] + 1, np.full(120, 7)]
    first, second = (MixtureClassifier(1).fit(rows, SPECIES[30:]) for rows in (X, other))
    assert_allclose(first.predict_proba(X), second.predict_proba(other), atol=1e-6)
    assert first.score(X, SPECIES[30:]) > 0.93
    X[:20, 1] = np.nan
    with pytest.raises(ValueError, match="column 1 of class 0"):
        first.fit(X, SPECIES[30:])


def test_a_wide_class_does_not_blur_the_narrow_ones():
    y, X = np.arange(3000) % 3, np.random.default_rng(0).normal(size=(3000, 4))
    X[:, 0] = np.array([0, 4, 0])[y] + np.array([1, 1, 1000])[y] * X[:, 0]
    assert MixtureClassifier(1).fit(X, y).score(X, y) > 0.98


def test_one_component_is_least_squares():
    X, y = datasets.make_regression(200, 5, n_targets=2, noise=9, random_state=0)
    mean, std = MixtureRegressor(random_state=0).fit(X, y).predict(X, return_std=True)
    assert_allclose(mean, want := LinearRegression().fit(X, y).predict(X), atol=1e-8)
    assert_allclose(std, np.broadcast_to((y - want).std(0), y.shape))


def test_the_regressor_follows_a_curve_and_its_spread():
    rng, new = np.random.default_rng(0), pd.DataFrame({"x": np.linspace(0.5, 5.5, 30)})
    x = pd.DataFrame({"x": rng.uniform(0, 6, 4000)})
    model = MixtureRegressor(random_state=0).fit(x, np.sin(x.x) + rng.normal(0, 0.1 + x.x / 20))
    mean, std = model.predict(new, return_std=True)
    assert_allclose(mean, np.sin(new.x), atol=0.1)
    assert_allclose(std, 0.1 + new.x / 20, 0.25)
    assert model.mixture_.feature_names_in_.tolist() == ["x", "y"]


@pytest.mark.filterwarnings("ignore:X .* feature names, but MixtureImputer")
def test_the_imputer_keeps_frames():
    for check in (
        "set_output_transform_pandas",
        "set_output_transform_polars",
        "transformer_get_feature_names_out_pandas",
    ):
        getattr(estimator_checks, f"check_{check}")(
            "MixtureImputer", MixtureImputer(random_state=0)
        )
    gappy = IRIS.mask(np.random.default_rng(0).random(IRIS.shape) < 0.1)
    pipeline = make_pipeline(MixtureImputer(random_state=0), MixtureClassifier()).fit(
        gappy, SPECIES
    )
    filled = pipeline[0].transform(gappy)
    assert filled[gappy.notna()].equals(gappy)
    assert ((filled - IRIS) ** 2).sum().sum() < 0.15 * (
        (gappy.fillna(gappy.mean()) - IRIS) ** 2
    ).sum().sum()
    assert_array_equal(pipeline[1].feature_names_in_, IRIS.columns)


def test_the_classifier_is_linear_unless_something_beats_that():
    X, y = datasets.load_diabetes(return_X_y=True)
    for kind in "full", "tied":
        model = MixtureClassifier(covariance_type=kind, random_state=0).fit(X, y > 140)
        assert_allclose(*(each.covariances_ for each in model.mixtures_))
        want = LinearDiscriminantAnalysis().fit(X, y > 140).predict_proba(X)
        assert np.abs(model.predict_proba(X) - want).mean() < 0.04


def test_the_classifier_grows_where_a_class_has_several_clusters():
    X = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat(range(6), 100)[:, None] * [6, 0]
    y = np.repeat(range(6), 100) % 2
    assert MixtureClassifier(random_state=0).fit(X[::2], y[::2]).score(X, y) > 0.99


def test_categories_that_say_nothing_cost_nothing():
    rng = np.random.default_rng(0)
    y, levels = rng.random(1400) < 0.2, np.r_[rng.integers(3, size=400), rng.integers(3, 5, 1000)]
    X = np.c_[rng.normal(size=(1400, 3)) + 1.2 * y[:, None], np.eye(5)[levels]]
    assert MixtureClassifier(random_state=0).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.86


def test_a_class_of_no_weight_keeps_its_column():
    model = MixtureClassifier(random_state=0).fit(IRIS, SPECIES, sample_weight=SPECIES != 1)
    assert_array_equal(model.predict_proba(IRIS).sum(0) > 0, [True, False, True])
    assert_array_equal(through_file(model).predict_proba(IRIS), model.predict_proba(IRIS))


def test_the_regressor_is_least_squares_unless_something_beats_that():
    X, y = datasets.load_diabetes(return_X_y=True)
    want = LinearRegression().fit(X, y).predict(X)
    assert_allclose(MixtureRegressor(random_state=0).fit(X, y).predict(X), want, 1e-6)


@pytest.mark.parametrize(("n", "d"), [(300, 20), (3000, 2)])
def test_the_detector_flags_its_share_of_new_rows(n, d):
    rates = []
    for seed in range(12):
        X = np.random.default_rng(seed).standard_t(8, (n + 4000, d))
        model = MixtureOutlierDetector(random_state=0).fit(X[:n])
        rates.append(np.mean(through_file(model).predict(X[n:]) == -1))
    assert 0.035 < np.mean(rates) < 0.065 and model.predict(X[:1] + 30) == -1
    with pytest.raises(ValueError, match="MixtureOutlierDetector does not accept missing"):
        model.predict(X[:1] * np.nan)


def test_a_search_scores_with_the_errors_under_routing():
    X = naive.blobs(sizes=(200, 200), gap=8.0)[0]
    rng = np.random.default_rng(0)
    errors = np.where(rng.random((400, 1)) < 0.2, 900.0, 0.1) * np.ones(2)
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 2]})
    with config_context(enable_metadata_routing=True):
        search.fit(X + rng.normal(size=X.shape) * np.sqrt(errors), error_covariances=errors)
    assert search.best_params_ == {"n_components": 2}
