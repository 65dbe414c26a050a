"""The optimizer and the mini-batch loop that all Atari trainers share."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from gazewave.models.atari.dataset import FrameDataset, FrameIndices
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.settings import AtariSettings
from gazewave.models.device import get_module_device, use_mixed_precision
from gazewave.models.rng import sample_cyclically
from gazewave.models.training_loop import step_optimizer

# The losses or other metrics of one training step, by name.
StepMetrics = dict[str, float]
_WEIGHT_DECAY = 0.05
_WARM_UP_FRACTION = 0.05


class ScheduledOptimizer:
    """An optimizer with its learning rate schedule.

    AdamW has a linear warm-up and a linear decay to 0. The paper's optimizers have a constant rate.
    """

    def __init__(self, network: nn.Module, settings: AtariSettings, epoch_count: int) -> None:
        self._settings = settings
        self._epoch_count = epoch_count
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        learning_rate = settings.rate
        self.optimizer: torch.optim.Optimizer
        if settings.optimiser == "adadelta":
            self.optimizer = torch.optim.Adadelta(
                parameters, learning_rate, rho=0.95, eps=1e-8, foreach=True
            )
        else:
            weight_decay = _WEIGHT_DECAY if settings.optimiser == "adamw" else 0.0
            self.optimizer = torch.optim.AdamW(
                parameters, learning_rate, weight_decay=weight_decay, fused=True
            )

    def step(self, loss: Tensor, fractional_epoch: float) -> None:
        """Take one gradient step on `loss`, at the learning rate for `fractional_epoch`."""
        if self._settings.optimiser == "adamw":
            completed_fraction = fractional_epoch / self._epoch_count
            rate_factor = min(
                completed_fraction / _WARM_UP_FRACTION,
                (1 - completed_fraction) / (1 - _WARM_UP_FRACTION),
            )
            self.optimizer.param_groups[0]["lr"] = self._settings.rate * rate_factor
        step_optimizer(self.optimizer, loss)


class AtariTrainer:
    """The base class of trainers on batches of frames. Subclasses define the losses."""

    # The number of batches in the current epoch.
    iterations = 1

    def __init__(
        self,
        record: AtariRecord,
        network: nn.Module,
        dataset: FrameDataset,
        trained_module: nn.Module | None = None,
    ) -> None:
        """Train `network` on `dataset`. If given, only its part `trained_module` is optimized."""
        self.record = record
        self.dataset = dataset
        self._trained_module = network if trained_module is None else trained_module
        self.optimizer = ScheduledOptimizer(
            self._trained_module, record.settings, record.settings.epochs
        )
        self.parts: dict[str, nn.Module | torch.optim.Optimizer] = {
            "network": network,
            "optimiser": self.optimizer.optimizer,
        }

    def find_usable_frames(self, dataset: FrameDataset) -> FrameIndices:
        """Return the indices of the frames in `dataset` that can be trained on."""
        raise NotImplementedError

    def compute_losses(self, frame_indices: FrameIndices) -> dict[str, Tensor]:
        """Return the named losses at `frame_indices`. The one named `loss` is minimized."""
        raise NotImplementedError

    def compute_metrics(
        self, dataset: FrameDataset, epoch: int, max_frame_count: int | None
    ) -> dict[str, float]:
        """Return the metrics after `epoch` on `max_frame_count` frames of `dataset`, or on all."""
        raise NotImplementedError

    def describe_training(self) -> dict[str, str]:
        """Return entries for the run's scores about choices that the trainer made from the data."""
        return {}

    def sample_batches(self, generator: torch.Generator) -> list[FrameIndices]:
        """Return the frame indices of each batch of one epoch, shuffled by `generator`."""
        usable_indices = torch.from_numpy(self.find_usable_frames(self.dataset))
        settings = self.record.settings
        batch_count = math.ceil(
            min(settings.epoch_frames or len(usable_indices), len(usable_indices)) / settings.batch
        )
        return np.split(
            sample_cyclically(usable_indices, batch_count * settings.batch, generator).numpy(),
            batch_count,
        )

    def epoch(self, epoch: int, generator: torch.Generator) -> Iterator[StepMetrics]:
        """Train for the zero-based `epoch`, seeded by `generator`, and yield batch losses."""
        batches = self.sample_batches(generator)
        self.iterations = len(batches)
        with torch.random.fork_rng():
            # Dropout uses torch's global generator.
            torch.manual_seed(generator.initial_seed())
            self._trained_module.train()
            for batch_index, frame_indices in enumerate(batches):
                with use_mixed_precision(get_module_device(self._trained_module)):
                    losses = self.compute_losses(frame_indices)
                self.optimizer.step(losses["loss"], epoch + (batch_index + 0.5) / len(batches))
                yield {name: loss.item() for name, loss in losses.items()}
            self._trained_module.eval()


def average_metrics(rows: list[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each metric over the non-empty `rows`."""
    rows = [row for row in rows if row]
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]} if rows else {}
