"""Build the Panoptic FPN, and convert images to its inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.modeling import build_model
from PIL import Image

Job = dict[str, Any]
ProgressCallback = Callable[[int, int], None]

_CONFIG = "COCO-PanopticSegmentation/panoptic_fpn_R_50_3x.yaml"
# Without COCO's weights the heads start untrained. Narrow heads learn a few classes faster.
_UNTRAINED_HEAD_CONFIG = {
    "PIXEL_MEAN": [123.675, 116.28, 103.53],
    "PIXEL_STD": [58.395, 57.12, 57.375],
    "RESNETS.STRIDE_IN_1X1": False,
    "FPN.OUT_CHANNELS": 64,
    "FPN.NORM": "GN",
    "ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.25, 0.5, 1.0, 2.0]],
    "ROI_BOX_HEAD.FC_DIM": 256,
    "ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
    "ROI_MASK_HEAD.NUM_CONV": 1,
    "ROI_MASK_HEAD.CONV_DIM": 32,
    "ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": True,
    "SEM_SEG_HEAD.CONVS_DIM": 32,
}
# A slide contains a few objects, whereas a photograph contains dozens.
_SLIDE_CONFIG = {
    "RPN.PRE_NMS_TOPK_TRAIN": 200,
    "RPN.POST_NMS_TOPK_TRAIN": 100,
    "RPN.PRE_NMS_TOPK_TEST": 200,
    "RPN.POST_NMS_TOPK_TEST": 100,
    "ROI_HEADS.BATCH_SIZE_PER_IMAGE": 48,
    "ROI_HEADS.POSITIVE_FRACTION": 0.5,
    # Objects and background.
    "SEM_SEG_HEAD.NUM_CLASSES": 2,
}


def build_network(job: Job) -> Any:
    """Build the untrained network that `job` describes, on the CPU."""
    overrides: dict[str, Any] = {"DEVICE": "cpu", "ROI_HEADS.SCORE_THRESH_TEST": 0.5}
    if job["settings"]["classes"] == "slides":
        overrides |= _SLIDE_CONFIG | {"ROI_HEADS.NUM_CLASSES": len(job["classes"])}
    if job["start"] != "coco":
        overrides |= _UNTRAINED_HEAD_CONFIG
    overrides["BACKBONE.FREEZE_AT"] = job["settings"]["frozen_stages"]
    config = model_zoo.get_config(_CONFIG)
    config.merge_from_list([part for key in overrides for part in (f"MODEL.{key}", overrides[key])])
    return build_model(config).to(memory_format=torch.channels_last)


def load_rgb_image(path: str) -> Image.Image:
    """Read the image at `path` as 8-bit RGB."""
    with Image.open(path) as image:
        # Converting 16-bit grey directly would clip nearly all of it to white.
        if image.mode.startswith("I;16"):
            return image.point(lambda value: value / 257).convert("RGB")
        return image.convert("RGB")


def compute_scale(image: Image.Image, job: Job) -> float:
    """Return the factor that scales the short side of `image` to the `size_px` of `job`.

    It is reduced if the long side would exceed twice `size_px`.
    """
    return float(job["settings"]["size_px"] / max(min(image.size), max(image.size) / 2))


def resize_image(image: Image.Image, scale: float) -> Image.Image:
    """Return `image` resized by the factor `scale`."""
    width_px, height_px = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width_px, height_px), Image.Resampling.BILINEAR)


def to_tensor(image: Image.Image, job: Job) -> torch.Tensor:
    """Return `image` as (3, height, width), in the channel order of the weights of `job`."""
    planes = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    # The model zoo's weights expect BGR.
    return planes.flip(0) if job["start"] == "coco" else planes
