"""The commands that are only for Atari data."""
