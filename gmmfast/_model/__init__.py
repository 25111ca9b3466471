"""Mixtures and their statistics, and what follows from one without any rows."""
