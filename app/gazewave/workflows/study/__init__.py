"""Workflows that create, configure and back up a study, and withdraw participants."""
