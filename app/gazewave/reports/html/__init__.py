"""The HTML study report."""
