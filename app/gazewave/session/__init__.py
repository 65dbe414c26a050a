"""A recording session: its states, its child processes and the connection to its clients."""
