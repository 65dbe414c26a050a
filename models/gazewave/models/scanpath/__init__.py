"""Models that predict the next fixation of a scanpath."""
