"""The original recordings and imported files of a study."""
