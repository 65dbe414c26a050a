"""Drawing primitives and file writers that all replays share."""
