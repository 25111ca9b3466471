"""Mixtures, statistics, data sources, starts and the one EM loop. Imports no scikit-learn."""
