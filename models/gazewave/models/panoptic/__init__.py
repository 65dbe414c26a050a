"""Belief maps from images, by detectron2's panoptic segmentation (Abbasi §5.2.1).

A belief map gives the fraction of each grid patch that one region class covers. As in COCO, things
are countable objects, and stuff is amorphous background.
"""
