"""EEG cleaning: filtering, bad channels and artifact removal. `pipeline.py` runs the steps."""
