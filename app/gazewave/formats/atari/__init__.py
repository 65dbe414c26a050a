"""The Atari-HEAD layout (Zhang et al. 2020): label files, frame images and the table of trials."""
