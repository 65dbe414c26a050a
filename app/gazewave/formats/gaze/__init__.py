"""Readers of eye trackers' file formats."""
