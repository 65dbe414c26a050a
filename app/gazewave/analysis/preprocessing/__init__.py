"""The preprocessing pipeline, from a recording's files to its derivatives."""
