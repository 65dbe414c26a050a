"""Task-independent cues of gaze on 84 × 84 frames: optical flow and bottom-up saliency."""

from typing import Any

import cv2
import numpy as np

from gazewave.core.atari import OBSERVATION_SIZE_PX, FrameArray

_MAX_FLOW_PX = 2.0
# Centre and surround levels of a pyramid from 84 pixels down to 6. Itti's levels, 2 to 4 and 5 to
# 8, are for images eight times as wide.
_PYRAMID_LEVEL_COUNT = 5
_CENTRE_SURROUND_LEVELS = ((0, 2), (0, 3), (1, 3), (1, 4))
# Four orientations, 45° apart.
_GABOR_KERNELS = [
    cv2.getGaborKernel((5, 5), sigma=1.5, theta=n * np.pi / 4, lambd=4.0, gamma=1.0)
    for n in range(4)
]


def compute_flow_magnitude(previous_frame: FrameArray, current_frame: FrameArray) -> FrameArray:
    """Return the magnitude of Farnebäck's (2003) optical flow between two greyscale frames.

    The result is uint8, and saturates at a displacement of `_MAX_FLOW_PX`.
    """
    displacement = cv2.calcOpticalFlowFarneback(
        previous_frame,
        current_frame,
        flow=None,
        pyr_scale=0.5,
        levels=1,
        winsize=5,
        iterations=2,
        poly_n=5,
        poly_sigma=1.1,
        flags=0,
    )
    speed = np.hypot(displacement[..., 0], displacement[..., 1])
    return np.asarray(np.minimum(speed / _MAX_FLOW_PX, 1) * 255, np.uint8)


def compute_saliency(rgb_frame: FrameArray) -> FrameArray:
    """Return the uint8 saliency map of `rgb_frame` (Itti, Koch and Niebur 1998).

    It sums the centre-surround contrasts of intensity, colour and orientation.
    """
    red, green, blue = np.moveaxis(rgb_frame.astype(np.float32) / 255, 2, 0)
    intensity = (red + green + blue) / 3
    # Hue is not perceived at low intensity.
    hue_scale = (intensity > intensity.max() / 10) / np.maximum(intensity, 1e-6)
    hues = np.dstack(((red - green) * hue_scale, (blue - np.minimum(red, green)) * hue_scale))
    intensity_pyramid = _build_pyramid(intensity)
    orientation_pyramid = [
        np.abs(np.dstack([cv2.filter2D(grey, -1, kernel) for kernel in _GABOR_KERNELS]))
        for grey in intensity_pyramid
    ]
    saliency_map = np.sum(
        [
            _normalize_peaks(_compute_conspicuity(pyramid))
            for pyramid in (intensity_pyramid, _build_pyramid(hues), orientation_pyramid)
        ],
        0,
    )
    resized = cv2.resize(saliency_map, (OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX))
    return np.asarray(resized * (255 / max(resized.max(), 1e-6)), np.uint8)


def _build_pyramid(image: Any) -> list[Any]:
    levels = [image]
    while len(levels) < _PYRAMID_LEVEL_COUNT:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def _compute_conspicuity(levels: list[Any]) -> Any:
    """Return the sum of the normalized centre-surround contrasts of `levels`, shape (21, 21, 1)."""
    contrasts = [
        np.abs(levels[centre] - cv2.resize(levels[surround], levels[centre].shape[:2]))
        for centre, surround in _CENTRE_SURROUND_LEVELS
    ]
    resized = [
        cv2.resize(contrast, (21, 21), interpolation=cv2.INTER_AREA) for contrast in contrasts
    ]
    return _normalize_peaks(np.dstack(resized)).sum(axis=2, keepdims=True)


def _normalize_peaks(maps: Any) -> Any:
    """Apply Itti's operator N, which promotes a map with one peak and suppresses one with many."""
    maps = maps / np.maximum(maps.max(axis=(0, 1)), 1e-6)
    # Local maxima above a tenth of the global maximum, without the global maximum itself.
    is_peak = (
        (maps == np.atleast_3d(cv2.dilate(maps, np.ones((3, 3), np.uint8))))
        & (maps > 0.1)
        & (maps < 1)
    )
    mean_local_peak = (maps * is_peak).sum(axis=(0, 1)) / np.maximum(is_peak.sum(axis=(0, 1)), 1)
    return (maps * (1 - mean_local_peak) ** 2).astype(np.float32)
