"""Scanpath files in COCO-Search18's JSON format."""
