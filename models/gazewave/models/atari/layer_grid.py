"""The positions of an unpadded convolution's output cells on the 84 × 84 frame."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from torch import nn

from gazewave.analysis.atari.gaze_maps import CellEdges, Floats
from gazewave.core.atari import OBSERVATION_SIZE_PX


class LayerGrid(NamedTuple):
    """The square grid of a layer's receptive field centres."""

    size: int
    # In frame pixels: the centre of the first receptive field, and the distance to the next.
    first_centre_px: float
    stride_px: float

    @classmethod
    def from_layers(cls, layers: Iterable[nn.Module]) -> LayerGrid:
        """Create the output grid of the convolutions in `layers`, applied in order."""
        grid_size = OBSERVATION_SIZE_PX
        first_centre_px = 0.5
        stride_px = 1.0
        for layer in (module for block in layers for module in block.modules()):
            if isinstance(layer, nn.Conv2d):
                kernel_size, stride = layer.kernel_size[0], layer.stride[0]
                grid_size = (grid_size - kernel_size) // stride + 1
                first_centre_px = first_centre_px + stride_px * (kernel_size - 1) / 2
                stride_px *= stride
        return cls(grid_size, first_centre_px, stride_px)

    @property
    def full_frame_grid(self) -> LayerGrid:
        """A grid of the same size that spans the frame evenly, as the paper assumes."""
        return LayerGrid(
            self.size, OBSERVATION_SIZE_PX / self.size / 2, OBSERVATION_SIZE_PX / self.size
        )

    @property
    def edges(self) -> CellEdges:
        """The cell edges as fractions of the frame. Each pixel belongs to its nearest cell."""
        inner_edges_px = self.first_centre_px + self.stride_px * (np.arange(1, self.size) - 0.5)
        return (0.0, *(inner_edges_px / OBSERVATION_SIZE_PX).tolist(), 1.0)

    def to_densities(self, masses: Floats) -> Floats:
        """Divide `masses` by the cell areas, since the outermost cells are larger."""
        widths = np.diff(self.edges).astype(np.float32)
        return np.asarray(masses / np.outer(widths, widths))

    def sum_per_cell(self, maps: Floats) -> Floats:
        """Return the sum of the square, frame-sized `maps` within each cell."""
        size = maps.shape[-1]
        cumulative_overlap = np.clip(np.array(self.edges)[:, None] * size - np.arange(size), 0, 1)
        overlap = np.diff(cumulative_overlap, axis=0).astype(np.float32)
        return np.asarray(overlap @ maps @ overlap.T)

    def resize_to_frame(self, cells: Floats) -> Floats:
        """Interpolate `cells` to shape (84, 84). The outermost cells extend to the frame's edge."""
        start = (0.5 - self.first_centre_px) / self.stride_px
        to_cells = np.array([[1 / self.stride_px, 0, start], [0, 1 / self.stride_px, start]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        border = cv2.BORDER_REPLICATE
        upsampled = cv2.warpAffine(
            cells,
            to_cells,
            (OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX),
            flags=flags,
            borderMode=border,
        )
        return np.asarray(upsampled, np.float32)
