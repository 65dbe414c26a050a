"""Scanpath metrics, cross-validation folds and confidence intervals."""
