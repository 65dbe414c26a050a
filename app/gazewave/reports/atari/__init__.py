"""Result tables and replay scenes for Atari models."""
