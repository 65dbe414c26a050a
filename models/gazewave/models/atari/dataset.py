"""Segments of Atari trials as one indexed sequence of frames, read from disk a batch at a time."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gazewave.analysis.atari.frame_cache import PlayArrays
from gazewave.analysis.atari.gaze_maps import (
    CellEdges,
    Floats,
    compute_heatmaps,
    make_uniform_edges,
    select_on_frame,
)
from gazewave.core.atari import OBSERVATION_SIZE_PX, UNKNOWN_VALUE, FrameArray
from gazewave.core.errors import GazewaveError
from gazewave.core.progress import Progress, Step
from gazewave.models.device import has_free_memory

FrameIndices = NDArray[np.int64]
_INFERENCE_BATCH_SIZE = 128
_PIXEL_EDGES = make_uniform_edges(OBSERVATION_SIZE_PX)


class ObservationBatch(NamedTuple):
    """A batch of model inputs, from recorded trials or from the model's own rollouts."""

    # Maps lags in frames to uint8 images of shape (batch, lags, 84, 84, 3), on any device.
    get_rgb: Callable[[Sequence[int]], Tensor]
    # The model's expensive inputs, if they were precomputed.
    auxiliary_inputs: Tensor | None = None

    def get_greyscale(self, lags: Sequence[int]) -> Tensor:
        """Return uint8 greyscale images (batch, lags, 84, 84), `lags` frames in the past."""
        rgb = self.get_rgb(lags)
        if not rgb.is_cpu:
            return to_greyscale(rgb)
        grey = cv2.cvtColor(rgb.numpy().reshape(-1, OBSERVATION_SIZE_PX, 3), cv2.COLOR_RGB2GRAY)
        return torch.from_numpy(grey).view(rgb.shape[:-1])


def to_greyscale(rgb: Tensor) -> Tensor:
    """Convert `rgb` to greyscale exactly as OpenCV does, for devices that OpenCV cannot use."""
    red, green, blue = rgb.int().unbind(-1)
    # The BT.601 luma weights in 15-bit fixed point, with rounding.
    return ((9798 * red + 19235 * green + 3735 * blue + 2**14) // 2**15).byte()


class FrameDataset:
    """Frame ranges of several trials, concatenated and indexed from 0."""

    def __init__(self, segments: Sequence[tuple[PlayArrays, range]]) -> None:
        self.segments = segments
        self.segment_starts = np.cumsum([0, *(len(frame_range) for _, frame_range in segments)])
        self._auxiliary_inputs: FrameArray | Tensor | None = None
        self._device_images: Tensor | None = None

    @classmethod
    def from_trial(cls, arrays: PlayArrays) -> FrameDataset:
        """Create a dataset of all frames in `arrays`."""
        return cls([(arrays, range(len(arrays.steps)))])

    def __len__(self) -> int:
        return int(self.segment_starts[-1])

    def get_column(self, name: str) -> NDArray[Any]:
        """Return the per-frame field `name`, such as `action`, for every frame."""
        parts = (
            getattr(arrays.steps, name)[frame_range.start : frame_range.stop]
            for arrays, frame_range in self.segments
        )
        return np.concatenate(list(parts))

    def get_previous_actions(self, frame_indices: FrameIndices) -> NDArray[np.int64]:
        """Return the action before each of `frame_indices` in its own trial.

        It is `UNKNOWN_VALUE` for a trial's first frame.
        """
        actions = [
            arrays.steps.action[frame_index - 1] if frame_index > 0 else UNKNOWN_VALUE
            for arrays, frame_index in self._locate_frames(frame_indices)
        ]
        return np.array(actions, np.int64)

    def find_gaze_frames(self) -> FrameIndices:
        """Return the indices of the frames that have at least one gaze sample."""
        sample_counts = (
            np.diff(arrays.steps.gaze_starts[frame_range.start : frame_range.stop + 1])
            for arrays, frame_range in self.segments
        )
        return np.flatnonzero(np.concatenate(list(sample_counts)))

    def check_gaze(self, dataset_name: str) -> None:
        """Raise `GazewaveError`, naming `dataset_name`, if no frame has on-screen gaze."""
        if not any(
            len(select_on_frame(gaze_px)) for gaze_px, _ in self.iter_gaze(self.find_gaze_frames())
        ):
            raise GazewaveError(f"No training frame of {dataset_name} has gaze on the game screen.")

    def get_observations(self, frame_indices: FrameIndices) -> ObservationBatch:
        """Return the observations at `frame_indices`. Lags are clipped to the trial's ends."""

        def read_from_disk(lags: Sequence[int]) -> Tensor:
            images = np.empty(
                (len(frame_indices), len(lags), OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX, 3),
                np.uint8,
            )
            lag_array = np.array(lags)
            for destination, (arrays, frame_index) in zip(
                images, self._locate_frames(frame_indices), strict=True
            ):
                arrays.small.take(frame_index - lag_array, axis=0, out=destination, mode="clip")
            return torch.from_numpy(images)

        def read_from_device(lags: Sequence[int]) -> Tensor:
            assert self._device_images is not None
            segment_indices = self.segment_starts.searchsorted(frame_indices, "right")[:, None] - 1
            first_frames = np.array([frame_range.start for _, frame_range in self.segments])[
                segment_indices
            ]
            trial_offsets = (
                first_frames
                + np.asarray(frame_indices)[:, None]
                - self.segment_starts[segment_indices]
                - lags
            )
            image_indices = self._device_trial_starts[segment_indices] + trial_offsets.clip(
                0, np.diff(self._device_trial_starts)[segment_indices] - 1
            )
            return self._device_images[
                torch.from_numpy(image_indices).to(self._device_images.device)
            ]

        auxiliary_inputs = (
            None
            if self._auxiliary_inputs is None
            else torch.as_tensor(self._auxiliary_inputs[np.asarray(frame_indices)])
        )
        return ObservationBatch(
            read_from_disk if self._device_images is None else read_from_device, auxiliary_inputs
        )

    def cache_on_device(self, device: torch.device) -> None:
        """Copy the images and auxiliary inputs to `device`, if it is a GPU with the memory."""
        trial_images = [arrays.small for arrays, _ in self.segments]
        auxiliary_bytes = 0 if self._auxiliary_inputs is None else self._auxiliary_inputs.nbytes
        if not has_free_memory(
            device, sum(images.nbytes for images in trial_images) + auxiliary_bytes
        ):
            return
        self._device_trial_starts = np.cumsum([0, *map(len, trial_images)])
        shape = (int(self._device_trial_starts[-1]), OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX, 3)
        self._device_images = torch.empty(shape, dtype=torch.uint8, device=device)
        for destination, images in zip(
            self._device_images.split([*map(len, trial_images)]), trial_images, strict=True
        ):
            destination.copy_(torch.tensor(images))
        if self._auxiliary_inputs is not None:
            self._auxiliary_inputs = torch.tensor(self._auxiliary_inputs, device=device)

    def iter_gaze(
        self, frame_indices: FrameIndices, frame_offset: int = 0
    ) -> Iterator[tuple[Floats, tuple[float, float]]]:
        """Yield the gaze samples and the pixels per degree at `frame_indices` + `frame_offset`."""
        for arrays, frame_index in self._locate_frames(frame_indices):
            steps = arrays.steps
            yield (
                steps.get_frame_gaze(min(max(frame_index + frame_offset, 0), len(steps) - 1)),
                arrays.play.degree_px,
            )

    def compute_heatmaps(
        self,
        frame_indices: FrameIndices,
        edges: CellEdges = _PIXEL_EDGES,
        sigma_deg: float = 1.0,
        frame_offset: int = 0,
    ) -> Floats:
        """Return a gaze heatmap for each of `frame_indices`, on the square grid with these `edges`.

        Gaze is taken `frame_offset` frames later and blurred by a Gaussian of `sigma_deg`.
        """
        samples, degrees_px = zip(*self.iter_gaze(frame_indices, frame_offset), strict=True)
        heatmaps = np.empty((len(frame_indices), len(edges) - 1, len(edges) - 1), np.float32)
        for x_px, y_px in set(degrees_px):
            matching_indices = [
                index for index, degree_px in enumerate(degrees_px) if degree_px == (x_px, y_px)
            ]
            sigma_px = (x_px * sigma_deg, y_px * sigma_deg)
            heatmaps[matching_indices] = compute_heatmaps(
                [samples[index] for index in matching_indices], sigma_px, edges
            )
        return heatmaps

    def cache_auxiliary_inputs(
        self,
        compute_inputs: Callable[[ObservationBatch], Tensor | None],
        directory: Path,
        progress: Progress,
    ) -> None:
        """Apply `compute_inputs` to every frame once, and cache the result for all epochs.

        The cache is a temporary file in `directory`, which is deleted when the process ends.
        """
        if not len(self):
            return
        first_inputs = compute_inputs(self.get_observations(np.zeros(1, int)))
        if first_inputs is None:
            return
        with tempfile.TemporaryFile(dir=directory) as file:
            for frame_indices in iter_batches(np.arange(len(self))):
                progress(Step(int(frame_indices[0]), len(self), "Preparing the frames"))
                inputs = torch.as_tensor(compute_inputs(self.get_observations(frame_indices)))
                file.write(inputs.cpu().numpy().tobytes())
            file.flush()
            self._auxiliary_inputs = np.memmap(
                file, np.uint8, "r", shape=(len(self), *first_inputs.shape[1:])
            )

    def _locate_frames(self, frame_indices: FrameIndices) -> Iterator[tuple[PlayArrays, int]]:
        segment_indices = self.segment_starts.searchsorted(frame_indices, "right") - 1
        for segment_index, offset in zip(
            segment_indices.tolist(),
            (frame_indices - self.segment_starts[segment_indices]).tolist(),
            strict=True,
        ):
            arrays, frame_range = self.segments[segment_index]
            yield arrays, frame_range.start + offset


def iter_batches(
    frame_indices: FrameIndices, batch_size: int = _INFERENCE_BATCH_SIZE
) -> Iterator[FrameIndices]:
    """Yield consecutive slices of `frame_indices` of at most `batch_size` entries."""
    return (
        frame_indices[start : start + batch_size]
        for start in range(0, len(frame_indices), batch_size)
    )


def select_evenly(frame_indices: FrameIndices, max_count: int | None) -> FrameIndices:
    """Return at most `max_count` evenly spaced entries of `frame_indices`, or all if it is None."""
    if max_count is None or len(frame_indices) <= max_count:
        return frame_indices
    return frame_indices[np.linspace(0, len(frame_indices) - 1, max_count).astype(int)]
