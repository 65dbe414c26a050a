"""Readers of Gazepoint exports and Open Gaze API logs."""
