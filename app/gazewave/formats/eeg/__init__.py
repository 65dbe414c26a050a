"""Readers of EEG amplifiers' file formats."""
