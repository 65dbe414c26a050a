"""The worker that runs in detectron2's environment, which cannot import the rest of gazewave."""
