"""The participants table, screening, consent, provenance and removal."""
