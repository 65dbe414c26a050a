"""The policy and the discriminator of Abbasi's §3.7. A width of 128 gives the thesis's layers.

Every layer also receives the task, as one-hot planes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS
from gazewave.models.device import get_module_device
from gazewave.models.registry import IrlSettings
from gazewave.models.scanpath.environment import HISTORY_PLANE_COUNT
from gazewave.models.scanpath.vocabulary import Vocabulary

_EEG_UNITS = 32
# The receptive field of three 3×3 layers extends three patches to each side.
_WINDOW_RADIUS_PATCHES = 3
# Of the critic's first 18 × 30 outputs, only these survive its second pooling.
_CRITIC_ROW_COUNT = 16
_CRITIC_COLUMN_COUNT = 28


def _count_input_channels(vocabulary: Vocabulary, settings: IrlSettings) -> int:
    return len(vocabulary.classes) + (HISTORY_PLANE_COUNT if settings.history else 0)


def _append_task_planes(planes: Tensor, one_hot: Tensor) -> Tensor:
    # Concatenated with channels last, which preserves the fast memory layout.
    task = one_hot[:, None, None, :].expand(-1, *planes.shape[2:], -1)
    return torch.cat((planes.permute(0, 2, 3, 1), task), dim=3).permute(0, 3, 1, 2)


class ActorCritic(nn.Module):
    """The IRL policy and its value function, which share an encoder."""

    def __init__(self, vocabulary: Vocabulary, settings: IrlSettings) -> None:
        super().__init__()
        task_count = len(vocabulary.tasks)
        width = settings.width
        self.task_count = task_count
        self.encoder = nn.Conv2d(
            _count_input_channels(vocabulary, settings) + task_count, width, 5, padding=2
        )
        self.actor1 = nn.Conv2d(width + task_count, width // 2, 3, padding=1)
        self.actor2 = nn.Conv2d(width // 2 + task_count, width // 4, 3, padding=1)
        self.actor3 = nn.Conv2d(width // 4 + task_count, 1, 1)
        self.critic1 = nn.Conv2d(width + task_count, width, 3)
        self.critic2 = nn.Conv2d(width + task_count, 2 * width, 3)
        self.critic3 = nn.Linear(2 * width + task_count, 64)
        self.critic4 = nn.Linear(64 + (_EEG_UNITS if vocabulary.eeg else 0), 1)
        self.eeg = nn.Linear(len(vocabulary.eeg.mean), _EEG_UNITS) if vocabulary.eeg else None
        self.eeg_to_actor = None
        if vocabulary.eeg and settings.eeg_reaches == "both":
            self.eeg_to_actor = nn.Linear(_EEG_UNITS, width // 2)
        self.to(memory_format=torch.channels_last)

    def forward(
        self, planes: Tensor, task: Tensor, eeg: Tensor | None, with_value: bool
    ) -> tuple[Tensor, Tensor]:
        """Return uninhibited logits (states, 640), and values, which are 0 unless `with_value`."""
        one_hot = F.one_hot(task, self.task_count).to(planes)
        eeg_embedding = None if self.eeg is None else self.eeg(eeg).relu()
        features = _append_task_planes(
            self.encoder(_append_task_planes(planes, one_hot)).relu_(), one_hot
        )
        if not with_value:
            logits = self._compute_logits(self.actor1(features), one_hot, eeg_embedding)
            return logits, planes.new_zeros(len(task))
        actor_hidden = self.actor1(features)
        critic_hidden = self.critic1(
            features[:, :, : _CRITIC_ROW_COUNT + 2, : _CRITIC_COLUMN_COUNT + 2]
        )
        return self._compute_logits(actor_hidden, one_hot, eeg_embedding), self._compute_value(
            critic_hidden, one_hot, eeg_embedding
        )

    def _compute_logits(
        self, hidden: Tensor, one_hot: Tensor, eeg_embedding: Tensor | None
    ) -> Tensor:
        if self.eeg_to_actor is not None:
            # Added before the ReLU: after the last one, softmax would cancel it.
            hidden = hidden + self.eeg_to_actor(eeg_embedding)[:, :, None, None]
        hidden = self.actor2(_append_task_planes(hidden.relu_(), one_hot)).relu_()
        return self.actor3(_append_task_planes(hidden, one_hot)).flatten(1)

    def _compute_value(
        self, hidden: Tensor, one_hot: Tensor, eeg_embedding: Tensor | None
    ) -> Tensor:
        # Pooling before the ReLU gives the same numbers for a quarter of the work.
        hidden = F.max_pool2d(hidden, 2).relu()
        hidden = (
            F.max_pool2d(self.critic2(_append_task_planes(hidden, one_hot)), 2)
            .relu()
            .mean(dim=(2, 3))
        )
        hidden = self.critic3(torch.cat((hidden, one_hot), dim=1)).relu()
        if eeg_embedding is not None:
            hidden = torch.cat((hidden, eeg_embedding), dim=1)
        return self.critic4(hidden).squeeze(1)


class Discriminator(nn.Module):
    """A network that returns the logit of a saccade being human.

    The thesis computes a map of 640 logits and reads one. That logit depends only on the
    surrounding 7×7 patches, so only those are computed.
    """

    def __init__(self, vocabulary: Vocabulary, settings: IrlSettings) -> None:
        super().__init__()
        task_count = len(vocabulary.tasks)
        width = settings.width
        self.task_count = task_count
        sizes = (_count_input_channels(vocabulary, settings), width, width // 2, width // 4)
        self.layers = nn.ModuleList(
            nn.Conv2d(sizes[i] + task_count, sizes[i + 1], 3) for i in range(3)
        )
        self.readout = nn.Conv2d(width // 4 + task_count, 1, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, window: Tensor, on_grid: Tensor, task: Tensor) -> Tensor:
        """Return a logit for each `window` and `task` index. `on_grid` masks the patches."""
        window, on_grid = window.to(get_module_device(self)), on_grid.to(get_module_device(self))
        one_hot = F.one_hot(task, self.task_count).to(window)
        for layer in self.layers:
            # Zeroing the patches outside the grid reproduces the padding of the full map.
            window = layer(_append_task_planes(window, one_hot) * on_grid).relu()
            on_grid = on_grid[:, :, 1:-1, 1:-1]
        return self.readout(_append_task_planes(window, one_hot)).flatten().cpu()


def extract_windows(planes: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """Return the 7×7 patches of `planes` around each `action`, and a mask of those on the grid."""
    action = action.to(planes.device)
    offsets = torch.arange(-_WINDOW_RADIUS_PATCHES, _WINDOW_RADIUS_PATCHES + 1).to(planes.device)
    rows = (action // GRID_COLUMNS)[:, None, None] + offsets[:, None]
    columns = (action % GRID_COLUMNS)[:, None, None] + offsets
    inner_rows, inner_columns = rows.clamp(0, GRID_ROWS - 1), columns.clamp(0, GRID_COLUMNS - 1)
    on_grid = (rows == inner_rows) & (columns == inner_columns)
    window = planes[
        torch.arange(len(action)).to(action)[:, None, None], :, inner_rows, inner_columns
    ]
    return window.permute(0, 3, 1, 2), on_grid[:, None].to(planes.dtype)
