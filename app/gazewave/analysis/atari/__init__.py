"""Frames, gaze maps, episodes and quality checks of Atari trials."""
