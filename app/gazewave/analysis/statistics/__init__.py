"""Confidence intervals and the Stroop effect."""
