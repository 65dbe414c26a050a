"""Workflows that import, predict, score and compare scanpaths."""
