"""What BC, BCO and T-REX share: a gaze-supervised layer, and metrics on held-out frames."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gazewave.analysis.atari.gaze_maps import Floats, compute_location_scores
from gazewave.core.atari import ACTIONS, OBSERVATION_SIZE_PX, UNKNOWN_VALUE
from gazewave.models.atari.dataset import (
    FrameDataset,
    FrameIndices,
    ObservationBatch,
    iter_batches,
    select_evenly,
)
from gazewave.models.atari.environments import EnvironmentConfig
from gazewave.models.atari.gaze_loss import (
    apply_gaze_dropout,
    capture_outputs,
    collapse_activations,
    compute_coverage_loss,
    compute_gabril_loss,
    normalize_to_peak,
)
from gazewave.models.atari.layer_grid import LayerGrid
from gazewave.models.atari.network import AtariNetwork, to_probabilities
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.settings import PolicySettings
from gazewave.models.atari.trainer import AtariTrainer, average_metrics

# GABRIL's temporal gaze mask: every fourth frame within a second each way, with exponentially
# decaying weights, blurred by about the paper's 15 pixels.
_GABRIL_OFFSETS = range(-5, 6)
_GABRIL_STRIDE_FRAMES = 4
_GABRIL_DECAY = 0.7
_GABRIL_SIGMA_DEG = 6.0
_STATISTICS_FRAME_COUNT = 2000
_MIN_STD = 0.01
_MAX_Z_SCORE = 8


class AtariPolicy(AtariNetwork):
    """The base class of the networks that choose actions.

    The buffers `usual` and `spread`, whose names are checkpoint keys, are the mean and the standard
    deviation of each pixel in the training frames.
    """

    # The convolutional layers that gaze can supervise.
    tower: nn.Sequential
    # See `EnvironmentConfig`.
    action_repeat = 1
    uses_minimal_actions = False

    def __init__(self, record: AtariRecord, predictor: AtariNetwork | None = None) -> None:
        super().__init__()
        assert isinstance(record.settings, PolicySettings)
        self.settings = record.settings
        self.environment_config = EnvironmentConfig(
            record.game, record.averaged, self.action_repeat, self.uses_minimal_actions
        )
        self.usual = nn.Buffer(torch.zeros(OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX))
        self.spread = nn.Buffer(torch.ones(OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX))
        # Stored as a function, so that the predictor is neither trained nor saved with this
        # network.
        self._predict_gaze = predictor.forward if predictor else None

    @property
    def supervised_layer(self) -> nn.Module:
        """The layer that the gaze loss is applied to."""
        return self.tower[self.settings.gaze_layer - 1]

    @cached_property
    def grid(self) -> LayerGrid:
        """The output grid of the supervised layer."""
        return LayerGrid.from_layers(self.tower[: self.settings.gaze_layer].children())

    @torch.no_grad()
    def compute_auxiliary_inputs(self, observations: ObservationBatch) -> Tensor | None:
        """Return the predictor's gaze for `observations`, with a peak of 255, if it has one."""
        if self._predict_gaze is None:
            return None
        logits = self._predict_gaze(ObservationBatch(observations.get_rgb))[:, None]
        return (255 * (logits - logits.amax((2, 3), keepdim=True)).exp()).round().byte()

    def fit_input_statistics(self, dataset: FrameDataset) -> None:
        """Set the pixel mean and standard deviation from a subsample of `dataset`."""
        batches = iter_batches(select_evenly(np.arange(len(dataset)), _STATISTICS_FRAME_COUNT))
        images = torch.cat(
            [
                self.to_input(self.stack_frames(dataset.get_observations(batch))[:, -1:])
                for batch in batches
            ]
        )
        self.usual.copy_(images.mean((0, 1)))
        if self.settings.whiten:
            local_variance = functional.avg_pool2d(
                images.var(0, correction=0), kernel_size=5, stride=1, padding=2
            )[0]
            self.spread.copy_(local_variance.sqrt() + _MIN_STD)

    def standardize(self, images: Tensor) -> Tensor:
        """Return z-scores of `images`, clamped so that unseen pixels cannot dominate."""
        return (images - self.usual).div_(self.spread).clamp_(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    def stack_frames(self, observations: ObservationBatch) -> Tensor:
        """Return the last four greyscale frames of `observations`, oldest first."""
        return observations.get_greyscale((3, 2, 1, 0))

    def apply_tower(self, inputs: Tensor, gaze: Tensor | None) -> Tensor:
        """Apply the tower to `inputs`. With `gmd`, `gaze` modulates the first layer's dropout."""
        for layer_index, layer in enumerate(self.tower):
            inputs = layer(inputs)
            if layer_index == 0 and gaze is not None and self.settings.gaze == "gmd":
                inputs = apply_gaze_dropout(inputs, gaze, self.training)
        return inputs

    def predict_gaze(self, observations: ObservationBatch) -> Tensor | None:
        """Return the gaze map for `observations` in [0, 1], or None without a predictor."""
        return self.get_auxiliary_inputs(observations) if self._predict_gaze else None

    @torch.no_grad()
    def predict_action_probabilities(self, observations: ObservationBatch) -> Floats:
        """Return the action probabilities for `observations` at the rollout temperature."""
        return to_probabilities(self(observations) / self.settings.temperature)

    def forward_supervised(self, observations: ObservationBatch) -> Tensor:
        """Apply the network that contains the supervised layer to `observations`."""
        return torch.as_tensor(self(observations))

    @torch.no_grad()
    def forward_with_activation_maps(self, observations: ObservationBatch) -> tuple[Tensor, Floats]:
        """Return `forward_supervised(observations)` and the activation maps, shape (batch, 84, 84).

        The maps are equation 2 of Saran et al. for the supervised layer, as in their Figure 1.
        """
        with capture_outputs(self.supervised_layer) as activations:
            output = self.forward_supervised(observations)
        cell_maps = collapse_activations(activations[0]).cpu().numpy()
        return output, np.stack([self.grid.resize_to_frame(cells) for cells in cell_maps])

    def compute_activation_maps(self, observations: ObservationBatch) -> Floats:
        """Return the supervised layer's activation maps (batch, 84, 84) for `observations`."""
        return self.forward_with_activation_maps(observations)[1]


class PolicyTrainer(AtariTrainer):
    """The base class of trainers that add a gaze loss to a task loss."""

    def __init__(
        self,
        record: AtariRecord,
        policy: AtariPolicy,
        dataset: FrameDataset,
        trained_module: nn.Module | None = None,
    ) -> None:
        super().__init__(record, policy, dataset, trained_module)
        self.policy = policy
        policy.fit_input_statistics(dataset)
        if policy.settings.gaze in ("cgl", "gabril"):
            dataset.check_gaze(record.data)

    def compute_task_loss(self, output: Tensor, frame_indices: FrameIndices) -> Tensor:
        """Return the loss of the network's `output` at `frame_indices`, without the gaze term."""
        raise NotImplementedError

    def compute_losses(self, frame_indices: FrameIndices) -> dict[str, Tensor]:
        """Return the task loss plus the weighted gaze loss at `frame_indices`, and both terms.

        This follows equation 7 of Saran et al. Their equations 5 and 6 misprint the sign.
        """
        observations = self.dataset.get_observations(frame_indices)
        settings = self.policy.settings
        with capture_outputs(self.policy.supervised_layer) as outputs:
            task_loss = self.compute_task_loss(
                self.policy.forward_supervised(observations), frame_indices
            )
        if settings.gaze in ("none", "gmd"):
            return {"loss": task_loss, "task_loss": task_loss}
        grid = self.policy.grid if settings.aligned else self.policy.grid.full_frame_grid
        maps = torch.from_numpy(
            grid.to_densities(self._compute_target_maps(observations, frame_indices, grid))
        )
        target = normalize_to_peak(maps.to(task_loss.device))
        if settings.gaze == "gabril":
            weight = settings.gabril_weight
            gaze_loss = compute_gabril_loss(
                outputs[0].float(), target, settings.gabril_temperature
            ).mean()
        else:
            weight = settings.gaze_weight
            gaze_loss = compute_coverage_loss(outputs[0].float(), target, settings.focused).mean()
        # The paper sums the gaze loss over all frames that contribute to one term of the task loss.
        weight *= len(frame_indices) / self.record.settings.batch
        return {
            "loss": task_loss + weight * gaze_loss,
            "task_loss": task_loss,
            "gaze_loss": gaze_loss,
        }

    def _compute_target_maps(
        self, observations: ObservationBatch, frame_indices: FrameIndices, grid: LayerGrid
    ) -> Floats:
        method = self.policy.settings.gaze
        edges = grid.edges
        if method == "cgl":
            return self.dataset.compute_heatmaps(frame_indices, edges)
        if method == "gabril":
            heatmaps = [
                self.dataset.compute_heatmaps(
                    frame_indices, edges, _GABRIL_SIGMA_DEG, offset * _GABRIL_STRIDE_FRAMES
                )
                for offset in _GABRIL_OFFSETS
            ]
            weights = _GABRIL_DECAY ** np.abs(_GABRIL_OFFSETS)
            return np.average(heatmaps, 0, weights).astype(np.float32)
        frame_stack = self.policy.stack_frames(observations).float()
        return grid.sum_per_cell(np.asarray((frame_stack[:, -1] - frame_stack[:, 0]).abs().cpu()))

    @torch.no_grad()
    def compute_metrics(
        self, dataset: FrameDataset, epoch: int, max_frame_count: int | None
    ) -> dict[str, float]:
        """Return the action and activation metrics on `dataset`.

        If `max_frame_count` is None, add two baselines: the training set's action frequencies, and
        repeating the previous action.
        """
        frame_indices = select_evenly(np.arange(len(dataset)), max_frame_count)
        logits, metrics = self.score_activations(dataset, frame_indices)
        actions = dataset.get_column("action").astype(int)
        if not (has_action := actions[frame_indices] != UNKNOWN_VALUE).any():
            return metrics
        log_probabilities = logits.log_softmax(1).numpy()[has_action]
        frame_indices = frame_indices[has_action]
        human_actions = actions[frame_indices]
        metrics["accuracy"] = float(np.mean(log_probabilities.argmax(1) == human_actions))
        metrics["log_likelihood"] = float(
            log_probabilities[np.arange(len(frame_indices)), human_actions].mean()
        )
        if max_frame_count is not None:
            return metrics
        # Shifted by 1 to drop unknown actions (-1), and smoothed by adding 1 to each count.
        action_counts = (
            np.bincount(self.dataset.get_column("action") + 1, minlength=len(ACTIONS) + 1)[1:] + 1
        )
        return metrics | {
            "usual_accuracy": float(np.mean(human_actions == action_counts.argmax())),
            "usual_log_likelihood": float(
                np.log(action_counts / action_counts.sum())[human_actions].mean()
            ),
            "repeat_accuracy": float(
                np.mean(human_actions == dataset.get_previous_actions(frame_indices))
            ),
        }

    def score_activations(
        self, dataset: FrameDataset, frame_indices: FrameIndices
    ) -> tuple[Tensor, dict[str, float]]:
        """Return the outputs at `frame_indices` of `dataset`, and activation-gaze metrics."""
        outputs = []
        rows: list[dict[str, float]] = []
        for batch in iter_batches(frame_indices):
            output, maps = self.policy.forward_with_activation_maps(dataset.get_observations(batch))
            outputs.append(output.cpu())
            pairs = zip(maps, dataset.iter_gaze(batch), strict=True)
            rows += (
                compute_location_scores(activation_map, gaze_px)
                for activation_map, (gaze_px, _) in pairs
            )
        metrics = {f"activation_{name}": value for name, value in average_metrics(rows).items()}
        return torch.cat(outputs), metrics
