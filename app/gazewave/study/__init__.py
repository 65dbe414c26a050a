"""The files of a study directory: settings, participants, source data and derivatives."""
