"""Present protocols on the participant's screen with PsychoPy."""
