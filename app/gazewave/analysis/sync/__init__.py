"""Align gaze with the EEG's clock, and measure the remaining lag."""
