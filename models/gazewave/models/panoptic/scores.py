"""Score a detector's segments against the ground-truth regions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from gazewave.core.geometry import Array
from gazewave.core.scanpath import get_region_kind
from gazewave.models.panoptic.detector import DetectionScore
from gazewave.models.panoptic.segments import Segmentation

# The key of the scores over all region kinds, such as `word` and `button`.
ALL = "all"
_DETECTION_IOU_THRESHOLD = 0.5


class _RegionResult(NamedTuple):
    """The outcome for one ground-truth region."""

    iou: float
    is_class_correct: bool


class SegmentationScorer:
    """An accumulator that matches each ground-truth region with at most one segment, by pixel IoU.

    A missed region has an IoU of 0. A region's class is correct only if it was detected (IoU above
    0.5) and labelled correctly. A segment that detects no region is a false detection.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._region_results: defaultdict[str, list[_RegionResult]] = defaultdict(list)
        self._false_detection_counts: Counter[str] = Counter()

    def add_image(self, true_ids: Array, labels: Sequence[str], predicted: Segmentation) -> None:
        """Score the `predicted` segments of one image against its ground truth.

        `true_ids` has an id for each pixel: 0 is the background, and id i + 1 has `labels[i]`.
        """
        # The number of pixels with each pair of true id (row) and predicted id (column).
        intersection = np.zeros((len(labels) + 1, len(predicted.classes)))
        np.add.at(intersection, (true_ids, predicted.ids), 1)
        union = intersection.sum(axis=1, keepdims=True) + intersection.sum(axis=0) - intersection
        foreground_ids = np.flatnonzero(predicted.classes >= 0)
        predicted_labels = [self._classes[index] for index in predicted.classes[foreground_ids]]
        # (regions, foreground segments), without the background's row.
        iou = (intersection / union.clip(min=1))[1:, foreground_ids]
        matches = dict(zip(*linear_sum_assignment(iou, maximize=True), strict=True))
        detections = {
            region_index: segment_index
            for region_index, segment_index in matches.items()
            if iou[region_index, segment_index] > _DETECTION_IOU_THRESHOLD
        }
        for region_index, label in enumerate(labels):
            region_iou = 0.0
            if region_index in matches:
                region_iou = float(iou[region_index, matches[region_index]])
            is_class_correct = (
                region_index in detections and predicted_labels[detections[region_index]] == label
            )
            for kind in {ALL, get_region_kind(label)}:
                self._region_results[kind].append(_RegionResult(region_iou, is_class_correct))
        for segment_index in set(range(len(predicted_labels))) - set(detections.values()):
            kind = get_region_kind(predicted_labels[segment_index])
            self._false_detection_counts.update({ALL, kind})

    def compute_scores(self) -> dict[str, DetectionScore]:
        """Return the metrics for each region kind, and for all regions under `ALL`."""
        return {
            kind: DetectionScore(
                regions=len(regions),
                iou=float(np.mean([region.iou for region in regions])),
                class_accuracy=float(np.mean([region.is_class_correct for region in regions])),
                false_detections=self._false_detection_counts[kind],
            )
            for kind, regions in sorted(self._region_results.items())
        }
