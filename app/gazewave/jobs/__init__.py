"""Run work in other processes, with messages, progress and cancellation."""
