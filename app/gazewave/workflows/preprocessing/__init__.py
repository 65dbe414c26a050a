"""Workflows that preprocess, synchronize and review recordings."""
