"""Replay of human and predicted scanpaths."""
