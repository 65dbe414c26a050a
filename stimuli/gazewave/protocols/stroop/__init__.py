"""The Stroop protocols, with gaze or key responses."""
