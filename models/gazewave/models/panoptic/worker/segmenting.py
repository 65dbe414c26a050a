"""Run a trained detector on sharp and blurred images."""

from pathlib import Path

import numpy as np
import torch
from PIL import ImageFilter
from safetensors.numpy import save_file
from safetensors.torch import load_file

from .network import (
    Job,
    ProgressCallback,
    build_network,
    compute_scale,
    load_rgb_image,
    resize_image,
    to_tensor,
)


def run_segmentation(job: Job, report_progress: ProgressCallback) -> None:
    """Write the one-based segment ids and their classes for both views of each image in `job`."""
    model = build_network(job).eval()
    model.load_state_dict(load_file(job["weights"]))
    thing_class_count = model.roi_heads.num_classes
    width_px, height_px = job["frame_px"]
    for image_index, (source, output_path) in enumerate(job["pictures"]):
        report_progress(image_index, len(job["pictures"]))
        sharp = load_rgb_image(source)
        blur = ImageFilter.GaussianBlur(job["settings"]["blur_px"] * sharp.width / width_px)
        arrays: dict[str, np.ndarray] = {}
        for view, view_image in (("sharp", sharp), ("blurred", sharp.filter(blur))):
            image = to_tensor(resize_image(view_image, compute_scale(view_image, job)), job)
            with torch.no_grad():
                (prediction,) = model([{"image": image, "width": width_px, "height": height_px}])
            ids, segments = prediction["panoptic_seg"]
            classes = np.full(len(segments) + 1, -1, np.int32)
            for segment_info in segments:
                index = segment_info["category_id"]
                if not segment_info["isthing"]:
                    # Stuff classes follow the things, and detectron2 numbers them from 1.
                    index += thing_class_count - 1
                # A slide's only stuff category is its background, which is not a class.
                classes[segment_info["id"]] = index if index < len(job["classes"]) else -1
            arrays |= {f"{view}_ids": ids.numpy().astype(np.uint8), f"{view}_classes": classes}
        save_file(arrays, Path(output_path))
