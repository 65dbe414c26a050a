"""Sweeps over a grid of models, settings, seeds and folds."""
