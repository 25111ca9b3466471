"""scikit-learn's face: validation, settings and fitted attributes."""
