"""Estimators that put a mixture to work in a scikit-learn pipeline."""
