"""The Beliefs page."""
