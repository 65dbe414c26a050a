"""Types and functions that all packages use: geometry, signals, scanpaths, markers and errors."""
