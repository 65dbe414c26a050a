"""Fit either gaze predictor to human gaze heatmaps by KL divergence."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gazewave.analysis.atari.gaze_maps import compute_saliency_scores
from gazewave.core.atari import OBSERVATION_SIZE_PX
from gazewave.models.atari.dataset import FrameDataset, FrameIndices, iter_batches, select_evenly
from gazewave.models.atari.gaze_map import GazeMap
from gazewave.models.atari.network import AtariNetwork
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.trainer import AtariTrainer, average_metrics

_MAX_SHIFT_PX = 8
_DENSITY_FRAME_COUNT = 2000
# The network's own uncertainty already blurs its output, and a full degree would add to that.
_GAZE_MAP_SIGMA_DEG = 0.6
# Keeps the KL divergence finite where the training data has no gaze.
_UNIFORM_FRACTION = 0.01


class GazePredictorTrainer(AtariTrainer):
    """The trainer of `gaze-map` and `gaze-net`."""

    def __init__(self, record: AtariRecord, network: AtariNetwork, dataset: FrameDataset) -> None:
        super().__init__(record, network, dataset)
        self.network = network
        dataset.check_gaze(record.data)

    def find_usable_frames(self, dataset: FrameDataset) -> FrameIndices:
        """Return the indices of the frames in `dataset` that have gaze samples."""
        return dataset.find_gaze_frames()

    def compute_losses(self, frame_indices: FrameIndices) -> dict[str, Tensor]:
        """Return the KL divergence of the predicted from the human heatmaps at `frame_indices`."""
        observations = self.dataset.get_observations(frame_indices)
        if isinstance(self.network, GazeMap):
            heatmaps = torch.from_numpy(
                self.dataset.compute_heatmaps(frame_indices, sigma_deg=_GAZE_MAP_SIGMA_DEG)
            )
            inputs, heatmaps = _apply_augmentation(
                self.network.prepare_inputs(observations), heatmaps
            )
            logits = self.network.compute_logits(inputs)
        else:
            logits = self.network(observations)
            heatmaps = torch.from_numpy(self.dataset.compute_heatmaps(frame_indices))
        log_predicted = logits.flatten(1).log_softmax(1)
        target = heatmaps.flatten(1).to(logits.device)
        return {"loss": functional.kl_div(log_predicted, target, reduction="batchmean")}

    def compute_metrics(
        self, dataset: FrameDataset, epoch: int, max_frame_count: int | None
    ) -> dict[str, float]:
        """Return the saliency metrics on `dataset`, and with all frames also the mean density's."""
        frame_indices = select_evenly(self.find_usable_frames(dataset), max_frame_count)
        metrics = average_metrics(
            [
                compute_saliency_scores(predicted, *gaze)
                for batch in iter_batches(frame_indices)
                for predicted, gaze in zip(
                    self.network.predict_probabilities(dataset.get_observations(batch)),
                    dataset.iter_gaze(batch),
                    strict=True,
                )
            ]
        )
        if max_frame_count is None:
            training_batches = iter_batches(
                select_evenly(self.find_usable_frames(self.dataset), _DENSITY_FRAME_COUNT)
            )
            density = np.sum(
                [self.dataset.compute_heatmaps(batch).sum(0) for batch in training_batches], axis=0
            )
            density += _UNIFORM_FRACTION * density.mean()
            baseline_metrics = average_metrics(
                [
                    compute_saliency_scores(density, *gaze)
                    for gaze in dataset.iter_gaze(frame_indices)
                ]
            )
            metrics |= {f"density_{name}": value for name, value in baseline_metrics.items()}
        return metrics


def _apply_augmentation(inputs: Tensor, heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror and shift `inputs` and `heatmaps`: minutes of data are quickly overfitted."""
    # Flip the first half horizontally and every other item vertically: all four mirror images.
    half = len(inputs) // 2
    inputs[:half], heatmaps[:half] = inputs[:half].flip(3), heatmaps[:half].flip(2)
    inputs[::2], heatmaps[::2] = inputs[::2].flip(2), heatmaps[::2].flip(1)
    top, left = torch.randint(2 * _MAX_SHIFT_PX + 1, (2,)).tolist()

    def shift_maps(maps: Tensor) -> Tensor:
        padded = functional.pad(maps, (_MAX_SHIFT_PX,) * 4)
        return padded[..., top : top + OBSERVATION_SIZE_PX, left : left + OBSERVATION_SIZE_PX]

    return shift_maps(inputs).contiguous(memory_format=torch.channels_last), shift_maps(heatmaps)
