"""Workflows that inspect files and import them into a study."""
