"""Storage of recorded and imported Atari trials in a study."""
