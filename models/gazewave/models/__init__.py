"""Gaze models, their settings and their run directories.

A slide is one stimulus display. Scanpath models divide it into a grid of 20 × 32 patches.
"""
