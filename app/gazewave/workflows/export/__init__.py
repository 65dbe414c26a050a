"""Workflows that export a study's data, subject to consent."""
