"""Objectives: how statistics become a mixture."""
