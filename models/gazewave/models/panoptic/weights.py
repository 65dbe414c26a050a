"""A detector's initial weights, as safetensors with detectron2's parameter names."""

import hashlib
import http.client
import io
import pickle
import re
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path
from safetensors.numpy import load_file, save

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.progress import Progress, Step
from gazewave.models.panoptic.detector import InitialWeights

ZOO_URL = (
    "https://dl.fbaipublicfiles.com/detectron2/COCO-PanopticSegmentation/"
    "panoptic_fpn_R_50_3x/139514569/model_final_c10459.pkl"
)
# The model zoo publishes only this prefix of each file's MD5 hash, as part of its name.
ZOO_MD5_PREFIX = "c10459"
BACKBONE = "timm/resnet50.a1_in1k"
_BACKBONE_REVISION = "767268603ca0cb0bfe326fa87277f19c419566ef"
_ZOO_BYTES = 184_000_000
_MAX_DOWNLOAD_BYTES = 400_000_000
_DOWNLOAD_TIMEOUT_S = 30
_ALLOWED_PICKLE_GLOBALS = {
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
}
_RENAMES = (
    (r"^conv1", "stem.conv1"),
    (r"^bn1", "stem.conv1.norm"),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"\.bn(\d)", r".conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)


def get_initial_weights(
    requested: str, progress: Progress
) -> tuple[InitialWeights, Path | None, list[str]]:
    """Return the source of the initial weights, their file, and notes for the user.

    If `requested` is `auto` and COCO's weights cannot be downloaded, the backbone's are used.
    """
    notes = []
    if requested == "random":
        return "random", None, []
    if requested != "backbone":
        try:
            return "coco", _download_coco_weights(progress), []
        except GazewaveError as error:
            if requested == "coco":
                raise
            notes.append(f"{error} Training started from the backbone {BACKBONE} instead.")
    return "backbone", _download_backbone_weights(progress), notes


def to_detectron2_name(timm_name: str) -> str:
    """Translate the ResNet parameter name `timm_name` to detectron2's."""
    for pattern, replacement in _RENAMES:
        timm_name = re.sub(pattern, replacement, timm_name)
    return timm_name


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler of arrays only. The model zoo publishes pickles, which can call any function."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED_PICKLE_GLOBALS:
            raise pickle.UnpicklingError(f"it contains {module}.{name}, which is not an array")
        return super().find_class(module.replace(".core.", "._core."), name)


def _get_cache_path(name: str) -> Path:
    return user_cache_path("gazewave", appauthor=False) / "weights" / f"{name}.safetensors"


def _download_coco_weights(progress: Progress) -> Path:
    if (path := _get_cache_path("panoptic_fpn_R_50_3x")).exists():
        return path
    content = io.BytesIO()
    try:
        with urllib.request.urlopen(ZOO_URL, timeout=_DOWNLOAD_TIMEOUT_S) as response:
            while content.tell() < _MAX_DOWNLOAD_BYTES and content.write(response.read(2**20)):
                downloaded_bytes = min(content.tell(), _ZOO_BYTES)
                progress(Step(downloaded_bytes, _ZOO_BYTES, "Downloading COCO's weights"))
        digest = hashlib.md5(content.getbuffer(), usedforsecurity=False).hexdigest()
        if not digest.startswith(ZOO_MD5_PREFIX):
            raise OSError(f"its MD5 hash is {digest}, which does not start with {ZOO_MD5_PREFIX}")
        content.seek(0)
        arrays = _ArrayUnpickler(content, encoding="latin1").load()["model"]
    except (
        OSError,
        EOFError,
        KeyError,
        pickle.UnpicklingError,
        http.client.HTTPException,
    ) as error:
        reason = getattr(error, "reason", error)
        raise GazewaveError(f"Could not download COCO's weights, {ZOO_URL}: {reason}.") from None
    write_atomically(
        path, save({name: np.ascontiguousarray(value) for name, value in arrays.items()})
    )
    return path


def _download_backbone_weights(progress: Progress) -> Path:
    if (path := _get_cache_path("resnet50")).exists():
        return path
    from huggingface_hub import hf_hub_download

    progress(Step(0, 1, f"Downloading {BACKBONE}"))
    try:
        arrays = load_file(
            hf_hub_download(BACKBONE, "model.safetensors", revision=_BACKBONE_REVISION)
        )
    except OSError as error:
        raise GazewaveError(
            f"Could not download {BACKBONE} from Hugging Face ({type(error).__name__}). "
            "Check the connection."
        ) from None
    write_atomically(
        path, save({to_detectron2_name(name): value for name, value in arrays.items()})
    )
    return path
