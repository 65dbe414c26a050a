"""Behavioural cloning from observation (Torabi et al. 2018). Human actions are never trained on.

The agent first plays at random and fits an inverse dynamics model, which infers the action between
consecutive frames. That model labels the human demonstrations, and the policy is cloned from its
labels.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gazewave.core.atari import ACTIONS, OBSERVATION_SIZE_PX, UNKNOWN_VALUE
from gazewave.models.atari.dataset import (
    FrameDataset,
    FrameIndices,
    ObservationBatch,
    iter_batches,
    select_evenly,
)
from gazewave.models.atari.environments import AtariEnvironment, collect_observations
from gazewave.models.atari.network import (
    AtariNetwork,
    build_dqn_tower,
    build_tower,
    flatten_channels_last,
)
from gazewave.models.atari.policy import AtariPolicy, PolicyTrainer
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.settings import BcoSettings
from gazewave.models.atari.trainer import ScheduledOptimizer, StepMetrics
from gazewave.models.device import get_module_device

# Lags of the frames around an action: a game may take a frame or two to show its effect.
_CONTEXT_LAGS = (1, 0, -1, -2)
# Random actions are repeated for about this many frames. Only action changes are informative.
_MEAN_ACTION_HOLD_FRAMES = 3


class BcoPolicy(AtariPolicy):
    """The policy network of `bco`, which takes a stack of four frames."""

    def __init__(self, record: AtariRecord, predictor: AtariNetwork | None = None) -> None:
        super().__init__(record, predictor)
        self.tower = build_dqn_tower(4, self.settings.width)
        # The tower's output has 2 × width channels of 7 × 7 cells.
        self.head = nn.Linear(2 * self.settings.width * 7 * 7, len(ACTIONS))

    def forward(self, observations: ObservationBatch) -> Tensor:
        """Return action logits of shape (batch, 18) for `observations`."""
        frame_stack = self.standardize(self.to_input(self.stack_frames(observations)))
        features = self.apply_tower(frame_stack, self.predict_gaze(observations))
        return torch.as_tensor(self.head(flatten_channels_last(features)))


class InverseDynamicsModel(AtariNetwork):
    """A network that infers the action from the frames around it.

    It takes only frame differences, so that it generalizes to levels that random play never
    reaches.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.tower = build_tower(
            len(_CONTEXT_LAGS) - 1, ((width, 4, 2), (2 * width, 3, 2), (2 * width, 1, 1))
        )
        self.head = nn.Linear(2 * width, len(ACTIONS))

    def forward(self, context_frames: Tensor) -> Tensor:
        """Return action logits (batch, 18) for uint8 `context_frames` (batch, 4, 84, 84)."""
        return torch.as_tensor(
            self.head(self.tower(self.to_input(context_frames).diff(dim=1)).amax((2, 3)))
        )


class BcoTrainer(PolicyTrainer):
    """A trainer that fits the inverse dynamics model first, and then clones the policy from it."""

    def __init__(self, record: AtariRecord, policy: BcoPolicy, dataset: FrameDataset) -> None:
        super().__init__(record, policy, dataset)
        assert isinstance(record.settings, BcoSettings)
        self._settings = settings = record.settings
        self.inverse_model = (
            InverseDynamicsModel(settings.width).to(policy.head.weight.device).eval()
        )
        self._inverse_optimizer = ScheduledOptimizer(
            self.inverse_model, settings, settings.inverse_epochs
        )
        self.parts |= {
            "inverse": self.inverse_model,
            "inverse_adam": self._inverse_optimizer.optimizer,
        }

    def epoch(self, epoch: int, generator: torch.Generator) -> Iterator[StepMetrics]:
        """Train the inverse model, or after its epochs the policy, and yield batch losses."""
        if epoch >= self._settings.inverse_epochs:
            yield from super().epoch(epoch - self._settings.inverse_epochs, generator)
            return
        rng = np.random.default_rng(generator.initial_seed())
        images, actions, valid_indices = self._collect_random_play(rng)
        batches = np.array_split(
            rng.permutation(valid_indices), max(1, len(valid_indices) // self._settings.batch)
        )
        self.iterations = len(batches)
        self.inverse_model.train()
        for batch_index, frame_indices in enumerate(batches):
            logits = self.inverse_model(
                images[torch.from_numpy(frame_indices[:, None] - _CONTEXT_LAGS)]
            )
            loss = functional.cross_entropy(
                logits, torch.from_numpy(actions[frame_indices]).to(logits.device)
            )
            self._inverse_optimizer.step(loss, epoch + (batch_index + 0.5) / len(batches))
            yield {"inverse_loss": loss.item()}
        self.inverse_model.eval()

    def _collect_random_play(
        self, rng: np.random.Generator
    ) -> tuple[Tensor, FrameIndices, FrameIndices]:
        """Return images, the action after each, and the indices whose context is in one episode."""
        environment = AtariEnvironment(self.policy.environment_config, rng)
        frame_count = self._settings.inverse_frames
        images = np.empty((frame_count, OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX), np.uint8)
        actions = np.empty(frame_count, int)
        minimal_actions = environment.emulator.minimal_actions
        valid_indices = []
        for frame_index in range(frame_count):
            if environment.frame_count >= len(_CONTEXT_LAGS) - 1:
                valid_indices.append(frame_index + _CONTEXT_LAGS[-1])
            repeats_action = frame_index and rng.random() > 1 / _MEAN_ACTION_HOLD_FRAMES
            actions[frame_index] = (
                actions[frame_index - 1] if repeats_action else rng.choice(minimal_actions)
            )
            images[frame_index] = collect_observations([environment]).get_greyscale((0,))[0, 0]
            environment.step(int(actions[frame_index]))
            if environment.emulator.is_game_over:
                environment.reset()
        return (
            torch.from_numpy(images).to(get_module_device(self.inverse_model)),
            actions,
            np.array(valid_indices),
        )

    def find_usable_frames(self, dataset: FrameDataset) -> FrameIndices:
        """Return every frame index of `dataset`, since no recorded action is needed."""
        return np.arange(len(dataset))

    @torch.no_grad()
    def infer_actions(self, dataset: FrameDataset, frame_indices: FrameIndices) -> Tensor:
        """Return action probabilities of shape (frames, 18) at `frame_indices` of `dataset`."""
        context_frames = dataset.get_observations(frame_indices).get_greyscale(_CONTEXT_LAGS)
        return torch.as_tensor(self.inverse_model(context_frames)).softmax(1)

    def compute_task_loss(self, output: Tensor, frame_indices: FrameIndices) -> Tensor:
        """Return the cross-entropy of the logits `output` against the inferred actions."""
        # Soft labels, since an action with a rarely visible effect, such as serving, is never the
        # argmax.
        return functional.cross_entropy(output, self.infer_actions(self.dataset, frame_indices))

    def compute_metrics(
        self, dataset: FrameDataset, epoch: int, max_frame_count: int | None
    ) -> dict[str, float]:
        """Return the inverse model's accuracy on `dataset`, and later the policy's metrics."""
        actions = dataset.get_column("action")
        metrics = {}
        frame_indices = select_evenly(np.flatnonzero(actions != UNKNOWN_VALUE), max_frame_count)
        if len(frame_indices):
            labels = [
                self.infer_actions(dataset, batch).argmax(1).cpu()
                for batch in iter_batches(frame_indices)
            ]
            metrics["inverse_accuracy"] = float(
                np.mean(np.concatenate(labels) == actions[frame_indices])
            )
        if epoch < self._settings.inverse_epochs:
            return metrics
        return metrics | super().compute_metrics(dataset, epoch, max_frame_count)
