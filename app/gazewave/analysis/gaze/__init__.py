"""Eye event detection, and the gaze measures of a trial."""
