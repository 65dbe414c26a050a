"""Bridges: child processes that each publish one device's samples on LSL."""
