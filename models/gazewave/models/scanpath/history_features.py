"""The inputs of `scanpath`: scalars of the fixation history, and maps over the next patch."""

import torch
from torch import Tensor

from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS
from gazewave.models.scanpath.histories import GRID, HISTORY_LENGTH, Histories, Scenes, blur_maps

HISTORY_FEATURE_COUNT = 25
LANDING_FEATURE_COUNT = 6
FEATURE_MAP_COUNT = 31


def compute_history_mask(histories: Histories) -> Tensor:
    """Return 1 for each real fixation in `histories.recent`, and 0 for padding."""
    lags = torch.arange(HISTORY_LENGTH, device=histories.fixation_count.device)
    return (lags < histories.fixation_count[:, None]).float()


def compute_history_features(
    scenes: Scenes, histories: Histories, median_scanpath_s: float
) -> Tensor:
    """Return (histories, HISTORY_FEATURE_COUNT) features of `histories`, of magnitude near 1.

    Elapsed time is measured in units of `median_scanpath_s`.
    """
    grid = GRID.to(scenes.device)
    fixation_count = histories.fixation_count
    mask = compute_history_mask(histories)
    # Gaze far outside the slide is no more informative than gaze just outside it.
    positions = (2 * histories.recent[..., :2] / grid - 1).clamp(-1.5, 1.5)
    current = positions[:, 0]
    saccade = positions[:, 0] - positions[:, 1]
    at_edge = (positions.abs() > 0.99).any(dim=2).float()
    corner, size = scenes.target[histories.trial].unbind(1)
    to_target = (2 * (corner + size / 2) / grid - 1 - current) * (size > 0)
    elapsed = (histories.elapsed_s / max(median_scanpath_s, 0.1)).clamp(max=3)
    columns = (
        # The current fixation and the saccade that led to it.
        current,
        current.abs(),
        saccade,
        saccade.norm(dim=1).sqrt(),
        # The target, and hits so far.
        to_target,
        to_target.norm(dim=1),
        scenes.is_on_target(histories.trial, histories.recent[:, 0, :2]),
        histories.hit_count > 0,
        histories.hit_count / fixation_count,
        # Fixations at the slide's edge: the current one, and their fraction.
        at_edge[:, 0],
        (at_edge * mask).sum(1) / mask.sum(1),
        # Progress through the trial.
        fixation_count == 1,
        fixation_count == 2,
        fixation_count.log() - 1.5,
        2 * elapsed - 1,
        (8 * (elapsed - 0.9)).tanh(),
        # The last two durations, the mean position, and an earlier threshold of elapsed time.
        histories.recent[:, :2, 2].clamp(0.02, 30).log() + 1.3,
        (positions * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
        (4 * (elapsed - 0.7)).tanh(),
    )
    return torch.column_stack([column.float() for column in columns])


def compute_landing_features(scenes: Scenes, histories: Histories, position: Tensor) -> Tensor:
    """Return (histories, LANDING_FEATURE_COUNT) features of a next fixation at `position`."""
    grid = GRID.to(scenes.device)
    scaled_position = (2 * position / grid - 1).clamp(-1.5, 1.5)
    log_amplitude = (
        (position - histories.recent[:, 0, :2]).norm(dim=1).clamp(max=60) + 0.5
    ).log() - 1
    return torch.column_stack(
        (
            scaled_position,
            scaled_position.abs(),
            log_amplitude,
            scenes.is_on_target(histories.trial, position).float(),
        )
    )


def compute_feature_maps(scenes: Scenes, histories: Histories) -> Tensor:
    """Return the maps of `histories` in `scenes`, shape (histories, FEATURE_MAP_COUNT, 640).

    Most are separable into a column factor and a row factor, which makes them cheap.
    """
    device = scenes.device
    recent = histories.recent
    # (histories, HISTORY_LENGTH, columns or rows): the offset from each fixation to each patch
    # centre.
    x_offsets = torch.arange(0.5, GRID_COLUMNS, device=device) - recent[..., 0, None].clamp(-8, 40)
    y_offsets = torch.arange(0.5, GRID_ROWS, device=device) - recent[..., 1, None].clamp(-8, 28)
    mask = compute_history_mask(histories)

    def compute_gaussian(offsets: Tensor, sd_patches: float) -> Tensor:
        # The clamp avoids denormal numbers, which are slow to multiply.
        return (-0.5 * (offsets / sd_patches) ** 2).clamp(min=-18).exp()

    def compute_fixation_density(weights: Tensor, sd_patches: float) -> Tensor:
        row_factors = compute_gaussian(y_offsets, sd_patches) * weights[..., None]
        return row_factors.mT @ compute_gaussian(x_offsets, sd_patches)

    lags = torch.arange(HISTORY_LENGTH, device=device)
    previous_mask = mask * (lags == 1)
    older_mask = mask * (lags > 1)
    dx = x_offsets[:, 0, None, :]
    dy = y_offsets[:, 0, :, None]
    amplitude = (dx**2 + dy**2 + 0.3).sqrt()
    last_saccade = torch.stack(
        (x_offsets[:, 1, 0] - x_offsets[:, 0, 0], y_offsets[:, 1, 0] - y_offsets[:, 0, 0])
    )
    last_x, last_y = (last_saccade / (last_saccade.norm(dim=0) + 0.5))[:, :, None, None]
    direction_cosine = (dx * last_x + dy * last_y) / amplitude

    corner, size = scenes.target[histories.trial].unbind(1)
    axis_coverage = [
        torch.arange(patch_count + 1.0, device=device)
        .clamp(low[:, None], (low + span)[:, None])
        .diff()
        for patch_count, low, span in zip((GRID_COLUMNS, GRID_ROWS), corner.T, size.T, strict=True)
    ]
    target = axis_coverage[1][:, :, None] * axis_coverage[0][:, None, :]
    regions = scenes.regions[scenes.slide[histories.trial]]
    x, y = (
        torch.arange(0.5, patch_count, device=device) for patch_count in (GRID_COLUMNS, GRID_ROWS)
    )
    is_edge_row = ((y < 1) | (y > GRID_ROWS - 1)).float()[:, None]
    from_target_y = (y - (corner + size / 2)[:, 1:]).abs()[:, :, None]
    has_target = (size[:, :1, None] > 0).float()
    # An eye tracker's offset persists through a trial, and shows in the mean fixation position.
    mean_dx = (x_offsets * mask[..., None]).sum(1, keepdim=True) / mask.sum(1)[:, None, None]
    feature_maps = (
        # Distance from the centre, from the mean fixation's column, and the edge rows.
        ((x - GRID_COLUMNS / 2).abs() + 0.5).log(),
        (mean_dx**2 + 1).log() / 2,
        ((y - GRID_ROWS / 2).abs() + 0.5).log()[:, None],
        2 * is_edge_row,
        # Vertical distance from the target, and the edge row next to it.
        has_target * (from_target_y + 1).log(),
        2 * has_target * is_edge_row * (from_target_y < 3),
        # The amplitude and direction of the saccade to each patch.
        amplitude.log(),
        amplitude / 8,
        dx / 8,
        dy / 8,
        (dx.abs() + 0.5).log(),
        (dy.abs() + 0.5).log(),
        *(compute_gaussian(dx, sd) * compute_gaussian(dy, sd) for sd in (0.6, 1.5)),
        dx.abs() / amplitude,
        direction_cosine,
        direction_cosine**2,
        # Closeness to earlier fixations, and to their columns and rows.
        *(compute_fixation_density(previous_mask, sd) for sd in (0.7, 2.5)),
        *(compute_fixation_density(older_mask, sd).clamp(max=2) for sd in (0.7, 2.5)),
        *((compute_fixation_density(mask, sd) + 0.03).log() / 2 for sd in (0.5, 1.0, 2.0)),
        ((compute_gaussian(x_offsets, 0.7) * mask[..., None]).sum(1) + 0.1).log()[:, None, :] / 2,
        ((compute_gaussian(y_offsets, 0.7) * mask[..., None]).sum(1) + 0.1).log()[:, :, None] / 2,
        # The target and the regions, sharp and blurred.
        target,
        2 * blur_maps(target, 1.0),
        (blur_maps(target, 3.0) + 0.003).log() / 2,
        regions,
        2 * blur_maps(regions, 1.5),
    )
    return torch.stack(torch.broadcast_tensors(*feature_maps), dim=1).flatten(2)
