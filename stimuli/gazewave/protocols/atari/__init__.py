"""The `atari` protocol and its emulator."""
