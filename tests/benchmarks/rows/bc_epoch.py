"""A BC epoch of 10,000 or 100,000 frames, with reading, gaze maps, curves and the checkpoint."""

import tempfile
import time
from pathlib import Path

from rows._pacman import make_study
from rows._stroop import EpochClock

WORK = "a BC epoch with the gaze loss"
PEER = "the bare network's steps"
TARGET = "0.91×"
_BATCH_SIZE = 50


def prepare_inputs(directory, scale):
    from gazewave import api

    study = make_study(directory)
    if scale > 1:
        study = api.new_study(directory / "more").root
        api.demonstrate(study, "breakout", {"games": 4 * scale + 10, "skills": (0.8, 1)})
    settings = {"epochs": 1, "epoch_frames": _BATCH_SIZE, "rollouts": 0, "gaze": "cgl"}
    api.train(study, "bc", directory / "run", settings=settings)
    (directory / "frames").write_text(str(10_000 * scale))


def _read_configuration(directory):
    frame_count = int((directory / "frames").read_text())
    return (
        directory / ("study" if frame_count == 10_000 else "more"),
        frame_count,
        5 if frame_count == 10_000 else 1,
    )


def run_gazewave(directory):
    from gazewave import api
    from gazewave.models.atari.loading import load_network
    from gazewave.models.atari.run import AtariRun

    (study, frame_count, epoch_count) = _read_configuration(directory)
    clock = EpochClock()

    def on_progress(step):
        clock(step)
        if step.done >= epoch_count:
            raise api.Cancelled

    settings = {"epochs": epoch_count + 1, "epoch_frames": frame_count, "gaze": "cgl"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            api.train(study, "bc", Path(temporary_directory, "run"), 0, settings, on_progress)
        except api.Cancelled:
            network = load_network(AtariRun(directory / "run"))
    return clock.median_epoch_s, sum(parameter.numel() for parameter in network.parameters())


def run_peer(directory):
    import numpy as np
    import torch
    from torch import nn

    def build_block(*sizes):
        return nn.Conv2d(*sizes, bias=False), nn.BatchNorm2d(sizes[1]), nn.ReLU(inplace=True)

    tower = nn.Sequential(
        *build_block(1, 16, 8, 2), *build_block(16, 32, 4, 2), *build_block(32, 32, 3, 1)
    )
    head = nn.Sequential(nn.Linear(8192, 256), nn.ReLU(True), nn.Dropout(0.3), nn.Linear(256, 18))
    tower.to(memory_format=torch.channels_last)
    weights = [*tower.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(weights, 3e-4, fused=True)
    images = torch.randn(_BATCH_SIZE, 1, 84, 84).to(memory_format=torch.channels_last)
    actions = torch.randint(18, (_BATCH_SIZE,))
    (_, frame_count, epoch_count) = _read_configuration(directory)
    durations_s = []
    for step_count in (5, *[frame_count // _BATCH_SIZE] * epoch_count):
        start_s = time.perf_counter()
        for _ in range(step_count):
            # New labels, or the network would memorize the batch and slow down on denormal
            # gradients.
            logits = head(tower(images).permute(0, 2, 3, 1).flatten(1))
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, actions.random_(18)).backward()
            optimizer.step()
        durations_s.append(time.perf_counter() - start_s)
    return float(np.median(durations_s[1:])), sum(weight.numel() for weight in weights)


def compare_results(result, peer_result):
    assert result == peer_result
    return f"both have {result:,} parameters"
