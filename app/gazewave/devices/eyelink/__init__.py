"""The bridge for SR Research's EyeLink."""
