"""Cross-validated comparison of scanpath models."""
