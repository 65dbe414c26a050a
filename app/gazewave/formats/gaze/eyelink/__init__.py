"""Readers of EyeLink EDF and ASC files."""
