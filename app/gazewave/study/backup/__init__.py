"""Verified backups of the files that cannot be recomputed."""
