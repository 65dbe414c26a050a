"""Workflows that run sessions and record LSL streams."""
