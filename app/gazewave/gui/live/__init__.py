"""The live views of a session: EEG, pupil size and the participant's screen."""
