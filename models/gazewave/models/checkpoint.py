"""Save networks and optimizers in one safetensors file, which cannot contain code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically

# The networks and optimizers of a checkpoint, by the prefix of their tensors' names.
Parts = Mapping[str, torch.nn.Module | torch.optim.Optimizer]


def save_checkpoint(path: Path, parts: Parts, epoch_count: int) -> None:
    """Write the state of `parts` and the completed `epoch_count` to `path` atomically."""
    tensors = {"epochs": torch.tensor(epoch_count)}
    for name, part in parts.items():
        state = part.state_dict()
        if isinstance(part, torch.optim.Optimizer):
            # An optimizer's tensors are named "part/parameter index/state key".
            parameter_states = state["state"].items()
            state = {
                f"{index}/{key}": value
                for index, parameter_state in parameter_states
                for key, value in parameter_state.items()
            }
        tensors |= {f"{name}/{key}": value.cpu().contiguous() for key, value in state.items()}
    write_atomically(path, save(tensors))


def load_checkpoint(path: Path, parts: Parts) -> int:
    """Restore `parts` from `path`, and return the number of completed epochs."""
    with _wrap_load_errors(path):
        tensors = load(path.read_bytes())
        for name, part in parts.items():
            prefix = f"{name}/"
            state = {
                key.removeprefix(prefix): value
                for key, value in tensors.items()
                if key.startswith(prefix)
            }
            if isinstance(part, torch.optim.Optimizer):
                _restore_optimizer_state(part, state)
            else:
                part.load_state_dict(state)
        return int(tensors["epochs"])


def _restore_optimizer_state(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    for name, value in tensors.items():
        index, key = name.split("/")
        parameter = [p for group in optimizer.param_groups for p in group["params"]][int(index)]
        # Fused Adam iterates in memory order, so a moment needs the memory layout of its parameter.
        state_tensor = value if key == "step" else torch.empty_like(parameter).copy_(value)
        optimizer.state[parameter][key] = state_tensor.to(parameter.device)


@contextmanager
def _wrap_load_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise GazewaveError(f"{path} is missing.") from None
    except SafetensorError, RuntimeError, KeyError, IndexError, ValueError:
        raise GazewaveError(f"{path} is damaged, or does not belong to this run.") from None
