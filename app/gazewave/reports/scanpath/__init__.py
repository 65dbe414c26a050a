"""Comparison tables and figures, and replay scenes, for scanpath models."""
