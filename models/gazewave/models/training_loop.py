"""The training loop of every model: epochs, progress, log rows and checkpoints."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gazewave.core.errors import GazewaveError
from gazewave.core.progress import Progress, Step
from gazewave.models.checkpoint import Parts, load_checkpoint, save_checkpoint
from gazewave.models.rng import make_generator

_logger = logging.getLogger(__name__)

_ETA_EPOCH_COUNT = 10


class TrainableRun(Protocol):
    """The interface that the training loop needs from a `ScanpathRun` or an `AtariRun`."""

    @property
    def record(self) -> Any:
        """The run's configuration, with `model`, `seed` and `settings.total_epoch_count`."""

    @property
    def checkpoint_file(self) -> Path:
        """The path of the latest checkpoint."""

    def truncate_log(self, epoch_count: int) -> None:
        """Drop the log rows after `epoch_count`."""

    def append_to_log(self, row: dict[str, Any]) -> None:
        """Append `row` to the log."""


class Trainer(Protocol):
    """The interface that the training loop needs from a trainer."""

    @property
    def iterations(self) -> int:
        """The number of times that the current epoch yields."""

    @property
    def parts(self) -> Parts:
        """The networks and optimizers that a checkpoint stores, by key."""

    def epoch(self, epoch: int, generator: torch.Generator, /) -> Iterator[dict[str, float]]:
        """Train for the zero-based `epoch` with `generator`, and yield each step's losses."""


def train_with_checkpoints(
    run: TrainableRun,
    trainer: Trainer,
    evaluate: Callable[[int], Mapping[str, Any]],
    progress: Progress,
) -> None:
    """Train `trainer` for the remaining epochs of `run`, resuming from its checkpoint, if any.

    After each zero-based epoch, its losses and `evaluate(epoch)` are logged, and then a checkpoint
    is saved. If the process dies between the two, resuming drops that log row.
    """
    completed_epoch_count = 0
    if run.checkpoint_file.exists():
        completed_epoch_count = load_checkpoint(run.checkpoint_file, trainer.parts)
    run.truncate_log(completed_epoch_count)
    epochs = range(completed_epoch_count, run.record.settings.total_epoch_count)
    _logger.info("Training %s from epoch %d of %d", run.record.model, epochs.start, epochs.stop)
    for row in run_epochs(trainer, run.record.seed, epochs, progress, evaluate):
        run.append_to_log(row)
        save_checkpoint(run.checkpoint_file, trainer.parts, row["epoch"])


def run_epochs(
    trainer: Trainer,
    seed: int,
    epochs: range,
    progress: Progress,
    evaluate: Callable[[int], Mapping[str, Any]],
) -> Iterator[dict[str, Any]]:
    """Train `trainer` for the zero-based `epochs`, and yield a log row after each.

    A row has the mean losses and the metrics from `evaluate`. Each epoch's generator derives from
    `seed`.
    """
    epoch_count = epochs.stop
    durations_s: list[float] = []
    for epoch in epochs:
        start_s = time.perf_counter()
        label = f"Epoch {epoch + 1} of {epoch_count}"
        losses = []
        for iteration, loss in enumerate(trainer.epoch(epoch, make_generator(seed, epoch))):
            if loss:
                losses.append(loss)
            fractional_epoch = epoch + iteration / trainer.iterations
            remaining_s = None
            if durations_s:
                mean_epoch_s = float(np.mean(durations_s[-_ETA_EPOCH_COUNT:]))
                remaining_s = (epoch_count - fractional_epoch) * mean_epoch_s
            progress(Step(fractional_epoch, epoch_count, label, remaining_s))
        names = sorted(set().union(*losses))
        row = {
            name: float(np.mean([loss[name] for loss in losses if name in loss])) for name in names
        }
        if not np.isfinite(list(row.values())).all():
            raise GazewaveError(
                f"Training diverged in epoch {epoch + 1}. Lower the learning rates."
            )
        metrics = evaluate(epoch)
        durations_s.append(time.perf_counter() - start_s)
        yield {"epoch": epoch + 1, **row, **metrics, "took_s": durations_s[-1]}


def step_optimizer(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    """Take one gradient step of `optimizer` on `loss`, and return the loss as a float."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()
