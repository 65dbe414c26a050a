"""The simulated participant and a simulator for each device."""
