"""Workflows that import, export, train on and predict Atari trials."""
