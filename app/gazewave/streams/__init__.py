"""Lab Streaming Layer (LSL) outlets, inlets, discovery and network isolation."""
