"""A pytest plugin: scikit-learn's tests meet gmmfast's classes, with scikit-learn's defaults."""

import gmmfast

for cls in gmmfast.GaussianMixture, gmmfast.BayesianGaussianMixture:
    cls.__init__.__kwdefaults__.update(gmmfast.SKLEARN_DEFAULTS)
gmmfast.patch_sklearn()
