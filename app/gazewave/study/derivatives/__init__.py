"""The preprocessing results that a study stores."""
