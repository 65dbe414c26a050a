"""Offline analysis: EEG cleaning, eye event detection, synchronization, features and metrics."""
