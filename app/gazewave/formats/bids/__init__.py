"""Readers of a BIDS dataset's sidecars, events, EEG and eye tracking."""
