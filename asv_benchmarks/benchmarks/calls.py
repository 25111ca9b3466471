"""The public calls: the usual ones beside scikit-learn, and how each grows with its job."""

import io
import warnings
from functools import cache, cached_property, partial
from itertools import count

import numpy as np
from sklearn import mixture
from sklearn.decomposition import PCA

from .workloads import best_seconds, overlapping, photo, ratio


@cache
def _features(n):
    return PCA(10, svd_solver="full").fit_transform(photo(n, 64, 0))


def _loop(library):
    X = _features(1500)
    return lambda: [library.GaussianMixture(k, random_state=0).fit(X).bic(X) for k in range(1, 41)]


def _sweep(library):
    if library is mixture:
        return _loop(library)
    return partial(library.select, _features(1500), range(1, 41), "full", random_state=0)


def _restarts(library):
    return partial(library.GaussianMixture(6, n_init=10, random_state=0).fit, _features(3000))


def _their_defaults(library):
    settings = getattr(library, "SKLEARN_DEFAULTS", {})
    model = library.GaussianMixture(16, random_state=0, **settings)
    return partial(model.fit, overlapping(300_000, 8, 16))


def _bayesian_column(library):
    settings = {"n_components": 10, "weight_concentration_prior": 1e-3, "random_state": 0}
    X = np.random.default_rng(0).gamma(2, size=(10_000, 1))
    return partial(library.BayesianGaussianMixture(**settings).fit, X)


def _sample(library):
    model = library.GaussianMixture(16, random_state=0).fit(overlapping(5000, 8, 16))
    return partial(model.sample, 1_000_000)


class Usual:
    """Jobs that scikit-learn can do too."""

    jobs = _loop, _sweep, _restarts, _their_defaults, _bayesian_column, _sample
    param_names = ("job",)
    params = ([job.__name__[1:] for job in jobs],)
    rounds, repeat, number, timeout = 1, 3, 1, 600

    def setup(self, name):
        import gmmfast

        warnings.simplefilter("ignore")
        job = self.jobs[self.params[0].index(name)]
        self.ours, self.theirs = job(gmmfast), job(mixture)

    def time_call(self, name):
        self.ours()

    def track_against_sklearn(self, name):
        return ratio(self.ours, self.theirs, 1)

    track_against_sklearn.unit = "ratio"


class NewShape:
    """A fit whose sizes the process has not met, so that its memory must be laid out."""

    def track_against_a_repeat(self):
        from gmmfast import GaussianMixture

        X, sizes = overlapping(300, 4, 4), count(3)
        first = best_seconds(lambda: GaussianMixture(next(sizes), random_state=0).fit(X))
        return first / best_seconds(lambda: GaussianMixture(4, random_state=0).fit(X))

    track_against_a_repeat.unit = "ratio"


class _Case:
    """A fitted model and what the calls take, made when it is first asked for."""

    def __init__(self, n, d, k):
        import gmmfast

        self.library, self.n, self.k = gmmfast, n, k
        rng = np.random.default_rng(0)
        self.labels = rng.integers(k, size=n)
        self.X = rng.normal(size=(k, d))[self.labels] * 3 + rng.normal(size=(n, d))
        self.gappy = np.where(rng.random((n, d)) < 0.1, np.nan, self.X)

    def new(self, name, **settings):
        return getattr(self.library, name)(random_state=0, **settings)

    @cached_property
    def model(self):
        return self.new("GaussianMixture", n_components=self.k).fit(self.X)

    @cached_property
    def column(self):
        return self.model.marginal([0])


def _stored(case):
    case.model.save(file := io.BytesIO())
    file.seek(0)
    case.library.load(file)


def _stream(case):
    model = case.new("GaussianMixture", n_components=case.k)
    for batch in np.array_split(case.X, case.n // 50):
        model.partial_fit(batch)


CALLS = {
    "fit": lambda c: c.new("GaussianMixture", n_components=c.k).fit(c.X),
    "fit with gaps": lambda c: c.new("GaussianMixture", n_components=c.k).fit(c.gappy),
    "Bayesian fit": lambda c: c.new("BayesianGaussianMixture", n_components=c.k).fit(c.X),
    "Student fit": lambda c: c.new("StudentMixture", n_components=c.k).fit(c.X),
    "partial_fit": _stream,
    "predict_proba": lambda c: c.model.predict_proba(c.X),
    "mahalanobis": lambda c: c.model.mahalanobis(c.X),
    "icl": lambda c: c.model.icl(c.X),
    "sample": lambda c: c.model.sample(c.n),
    "impute": lambda c: c.model.impute(c.gappy, return_std=True),
    "impute, draws": lambda c: c.model.impute(c.gappy, n_draws=2, random_state=0),
    "condition": lambda c: c.model.condition([0], [0.0]),
    "summary": lambda c: str(c.model.summary(c.X)),
    "sorted": lambda c: c.model.sorted(),
    "ppf": lambda c: c.column.ppf(np.linspace(0.01, 0.99, c.n)),
    "thresholds": lambda c: c.column.thresholds(),
    "merge": lambda c: c.model.merge(c.X, 2),
    "bootstrap": lambda c: c.model.bootstrap(c.X, 20, 0),
    "adapt": lambda c: c.model.adapt(c.X),
    "statistics": lambda c: c.model.statistics(c.X, np.arange(c.n) // 100),
    "save and load": _stored,
    "select": lambda c: c.library.select(c.X, [c.k - 1, c.k], random_state=0),
    "fit_many": lambda c: c.library.fit_many([c.X] * 8, c.k, random_state=0),
    "likelihood_ratio_test": lambda c: c.library.likelihood_ratio_test(
        c.X, c.k, n_resamples=3, random_state=0
    ),
    "classifier": lambda c: c.new("MixtureClassifier").fit(c.X, c.labels % 2).predict(c.X),
    "regressor": lambda c: c.new("MixtureRegressor").fit(c.X[:, 1:], c.X[:, 0]).predict(c.X[:, 1:]),
    "imputer": lambda c: c.new("MixtureImputer").fit_transform(c.gappy),
    "detector": lambda c: c.new("MixtureOutlierDetector").fit_predict(c.X),
}
USUAL_SIZE = {"n": 5000, "d": 5, "k": 5}


class Growth:
    """Each call at a usual size, and with ten times the rows, the columns or the components."""

    param_names = ("call", "grown")
    params = (list(CALLS), ["none", *USUAL_SIZE])
    rounds, repeat, number, timeout = 1, 2, 1, 600

    def setup(self, name, grown):
        warnings.simplefilter("ignore")
        sizes = {axis: size * (10 if axis == grown else 1) for axis, size in USUAL_SIZE.items()}
        self.call = partial(CALLS[name], _Case(**sizes))
        self.call()

    def time_call(self, name, grown):
        self.call()
