"""Patch features of images from a pretrained, frozen DINOv2 (Oquab et al. 2024)."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from platformdirs import user_cache_path
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional as F

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, write_atomically
from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.core.scanpath import Slide
from gazewave.models.device import select_device
from gazewave.protocols.image_file import convert_image, open_image

_logger = logging.getLogger(__name__)

BACKBONE = "facebook/dinov2-small"
_BACKBONE_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
# The transformer blocks, of 12, whose 384 features per patch are concatenated.
_LAYERS = (9, 12)
_PATCH_PX = 14
IMAGE_FEATURE_COUNT = 384 * len(_LAYERS)
_MEAN = torch.tensor((0.485, 0.456, 0.406))
_SD = torch.tensor((0.229, 0.224, 0.225))


def get_image_features(slides: Sequence[Slide], progress: Progress = ignore_progress) -> Tensor:
    """Return float16 features (slides, 640, IMAGE_FEATURE_COUNT) of `slides`, cached on disk."""
    features = torch.empty(
        len(slides), GRID_ROWS * GRID_COLUMNS, IMAGE_FEATURE_COUNT, dtype=torch.half
    )
    layers = "-".join(map(str, _LAYERS))
    cache_directory = (
        user_cache_path("gazewave", appauthor=False) / "features" / f"dinov2-small-{layers}"
    )
    for index, slide in enumerate(slides):
        assert slide.image_path is not None
        cache_file = cache_directory / f"{compute_sha256(slide.image_path)}.safetensors"
        if not cache_file.exists():
            progress(
                Step(
                    index, len(slides), f"Extracting features of image {index + 1} of {len(slides)}"
                )
            )
            write_atomically(cache_file, save({"features": _extract_features(slide.image_path)}))
        features[index] = load_file(cache_file)["features"]
    return features


@torch.no_grad()
def _extract_features(image_path: Path) -> Tensor:
    size_px = GRID_COLUMNS * _PATCH_PX, GRID_ROWS * _PATCH_PX
    with open_image(image_path) as image:
        resized = convert_image(image, "RGB").resize(size_px, Image.Resampling.BICUBIC)
    pixels = ((torch.from_numpy(np.array(resized)) / 255 - _MEAN) / _SD).permute(2, 0, 1)[None]
    layers = _load_backbone()(pixels.to(select_device()), output_hidden_states=True).hidden_states
    tokens = [layers[layer][0, 1:] for layer in _LAYERS]
    return (
        torch.cat(
            [F.layer_norm(layer_tokens, layer_tokens.shape[1:]) for layer_tokens in tokens], dim=1
        )
        .half()
        .cpu()
    )


@cache
def _load_backbone() -> Any:
    from transformers import Dinov2Model
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    try:
        network: Any = Dinov2Model.from_pretrained(
            BACKBONE, revision=_BACKBONE_REVISION, use_safetensors=True
        )
    except OSError:
        _logger.info("Could not load %s", BACKBONE, exc_info=True)
        raise GazewaveError(
            f"{BACKBONE} (88 MB) could not be downloaded from Hugging Face. Connect to the "
            "internet once, or train with pictures=none."
        ) from None
    return network.eval().to(select_device())
