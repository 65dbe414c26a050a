"""EEG cleaning, epochs, evoked responses and features."""
