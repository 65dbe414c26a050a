"""Select the compute device of the networks."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list


def select_device() -> torch.device:
    """Return the first supported GPU, else the CPU. `GAZEWAVE_DEVICE` overrides the choice."""
    cuda_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [f"cuda:{index}" for index in range(cuda_count) if _has_cuda_kernels(index)]
    if torch.backends.mps.is_available():
        gpus.append("mps")
    available = [*gpus, "cpu"]
    requested = os.environ.get("GAZEWAVE_DEVICE", "").strip().lower()
    matches = [name for name in available if requested in ("", name, name.partition(":")[0])]
    if not matches:
        raise GazewaveError(
            f"GAZEWAVE_DEVICE is {requested!r}, and torch {torch.__version__} can use only "
            f"{format_list(available)} on this computer."
        )
    return torch.device(matches[0])


def _has_cuda_kernels(device_index: int) -> bool:
    """Return whether this build of torch has kernels that run on the GPU at `device_index`.

    A binary (`sm_86`) runs on later minor versions of its compute capability, and PTX
    (`compute_86`) on every later one. A build for ROCm lists neither, and is not checked.
    """
    capability = torch.cuda.get_device_capability(device_index)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in builds
    )


def has_free_memory(device: torch.device, size_bytes: int) -> bool:
    """Return whether `device` is a GPU with twice `size_bytes` free, leaving half for training."""
    if device.type == "cuda":
        return 2 * size_bytes < torch.cuda.mem_get_info(device)[0]
    return device.type == "mps" and 2 * size_bytes < torch.mps.recommended_max_memory()


def use_mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a bfloat16 autocast context if `device` is an NVIDIA GPU from Ampere on.

    Other devices get a null context: emulated bfloat16 can be 40 times slower.
    """
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread inside the block, while other processes use the other cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def get_module_device(network: torch.nn.Module) -> torch.device:
    """Return the device of the parameters of `network`."""
    return next(network.parameters()).device
