"""The Atari tabs of the Train, Compare and Replay pages, and the demonstration panel."""
