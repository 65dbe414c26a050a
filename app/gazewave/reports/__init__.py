"""Figures, tables, replays, exported files and the HTML report."""
