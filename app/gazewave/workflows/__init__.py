"""The operations behind `gazewave.api`, which the GUI and the command line also call."""
