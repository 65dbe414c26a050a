"""Train the detector on random crops of a COCO panoptic directory."""

import json
import math
import random
from pathlib import Path
from typing import Any

import detectron2
import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.structures import BitMasks, Instances
from detectron2.utils.events import EventStorage
from PIL import Image
from safetensors.torch import load_file, save_file

from .network import (
    Job,
    ProgressCallback,
    build_network,
    compute_scale,
    load_rgb_image,
    resize_image,
    to_tensor,
)

_MIN_CROP_FRACTION = 0.6
_ZOOM_RANGE = (0.85, 1.15)
# A crop that cuts through a word would give the remaining part a wrong label.
_MIN_VISIBLE_FRACTION = 0.95
_MAX_CROP_ATTEMPTS = 20
_VERSIONS = {"detectron2": detectron2.__version__, "torch": str(torch.__version__)}


def train_network(job: Job, report_progress: ProgressCallback) -> dict[str, Any]:
    """Train and save the detector of `job`, and return its classes, losses and library versions."""
    settings = job["settings"]
    directory = Path(job["annotations"])
    torch.manual_seed(job["seed"])
    rng = random.Random(job["seed"])
    entries = json.loads((directory / "panoptic.json").read_bytes())
    file_names = {image["id"]: image["file_name"] for image in entries["images"]}
    examples = [entry for entry in entries["annotations"] if entry["image_id"] in job["images"]]

    model = build_network(job).train()
    if job["weights"]:
        _load_initial_weights(model, job)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, settings["learning_rate"], fused=True)
    step_count = settings["steps"]
    losses = []
    # A linear warm-up over the first 1/20 of the steps, times a cosine decay.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (
            min(1, 20 * (step + 1) / step_count) * (1 + math.cos(math.pi * step / step_count)) / 2
        ),
    )
    with EventStorage():
        for step in range(step_count):
            report_progress(step, step_count)
            # One crop shape per batch avoids padding.
            crop_fractions = rng.uniform(_MIN_CROP_FRACTION, 1), rng.uniform(_MIN_CROP_FRACTION, 1)
            batch = [
                _sample_crop(
                    directory, file_names[entry["image_id"]], entry, crop_fractions, job, rng
                )
                for entry in rng.choices(examples, k=settings["batch"])
            ]
            loss = torch.stack(list(model(batch).values())).sum()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, max_norm=5.0, error_if_nonfinite=True)
            optimizer.step()
            schedule.step()
            losses.append(round(loss.item(), 4))
            print(f"step {step + 1}: loss {losses[-1]}", flush=True)
    _save_weights(model, job)
    return {"classes": job["classes"], "losses": losses, "versions": _VERSIONS}


def copy_pretrained_network(job: Job, report_progress: ProgressCallback) -> dict[str, Any]:
    """Save the model zoo's detector unchanged, with COCO's 80 thing and 53 stuff classes."""
    model = build_network(job)
    _load_initial_weights(model, job)
    _save_weights(model, job)
    metadata = MetadataCatalog.get("coco_2017_val_panoptic_separated")
    classes = [*metadata.thing_classes, *metadata.stuff_classes[1:]]
    return {"classes": classes, "losses": [], "versions": _VERSIONS}


def _load_initial_weights(model: torch.nn.Module, job: Job) -> None:
    """Load every weight of `job`, except those whose shape depends on the classes."""
    pretrained = load_file(job["weights"])
    module = model if job["start"] == "coco" else model.get_submodule("backbone.bottom_up")
    initial = module.state_dict()
    module.load_state_dict(
        {
            name: pretrained[name]
            if pretrained[name].shape == initial[name].shape
            else initial[name]
            for name in initial
        }
    )


def _save_weights(model: torch.nn.Module, job: Job) -> None:
    save_file({name: value.contiguous() for name, value in model.state_dict().items()}, job["out"])


def _sample_crop(
    directory: Path,
    file_name: str,
    entry: dict[str, Any],
    crop_fractions: tuple[float, float],
    job: Job,
    rng: random.Random,
) -> dict[str, Any]:
    image = load_rgb_image(str(directory / "images" / file_name))
    image = resize_image(image, compute_scale(image, job) * rng.uniform(*_ZOOM_RANGE))
    colours = load_rgb_image(str(directory / "panoptic" / entry["file_name"]))
    # COCO encodes a segment id as R + 256 G + 256² B. Category 0 is the background.
    ids = np.array(colours.resize(image.size, Image.Resampling.NEAREST)) @ [1, 256, 256**2]
    things = [segment for segment in entry["segments_info"] if segment["category_id"] > 0]
    masks = ids == np.array([segment["id"] for segment in things]).reshape(-1, 1, 1)

    width_px = math.ceil(image.width * crop_fractions[0])
    height_px = math.ceil(image.height * crop_fractions[1])
    areas = masks.sum(axis=(1, 2)).clip(1)
    for _ in range(_MAX_CROP_ATTEMPTS):
        # Sampled beyond the edges and clamped, or an object at an edge would rarely be fully
        # visible.
        left, top = (
            round(margin_px * min(max(rng.uniform(-1, 2), 0), 1))
            for margin_px in (image.width - width_px, image.height - height_px)
        )
        cropped_masks = masks[:, top : top + height_px, left : left + width_px]
        visible_fractions = cropped_masks.sum(axis=(1, 2)) / areas
        if (
            visible_fractions.any()
            and ((visible_fractions == 0) | (visible_fractions >= _MIN_VISIBLE_FRACTION)).all()
        ):
            image = image.crop((left, top, left + width_px, top + height_px))
            masks = cropped_masks
            break

    is_visible = masks.any(axis=(1, 2))
    shapes = BitMasks(torch.from_numpy(masks[is_visible]))
    classes = torch.tensor([segment["category_id"] - 1 for segment in things], dtype=torch.int64)
    instances = Instances(
        image.size[::-1],
        gt_masks=shapes,
        gt_boxes=shapes.get_bounding_boxes(),
        gt_classes=classes[torch.from_numpy(is_visible)],
    )
    background = torch.from_numpy(~masks.any(axis=0)).long()
    return {"image": to_tensor(image, job), "instances": instances, "sem_seg": background}
