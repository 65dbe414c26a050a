"""Replay of Atari trials and of trained agents."""
