"""A study's Atari trials, and their frames, actions and gaze as arrays."""

from gazewave.workflows.atari.datasets import arrays_of, plays

__all__ = ["arrays_of", "plays"]
