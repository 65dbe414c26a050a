"""The `scanpath` model: the next fixation's position and duration, and when the scanpath ends.

The position is a mixture of a few conditional logits. Each weights a set of feature maps of the
slide, the image and the previous fixations, and a small network computes the weights from the
history. An ensemble of such mixtures is fitted independently and averaged, which reduces the
variance when there are few trials.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import GRID_COLUMNS, GRID_ROWS
from gazewave.core.progress import Progress
from gazewave.core.scanpath import Scanpath
from gazewave.models.checkpoint import Parts
from gazewave.models.device import select_device
from gazewave.models.recipe import Recipe
from gazewave.models.registry import ScanpathSettings
from gazewave.models.rng import seed_weight_initialization
from gazewave.models.scanpath import history_features
from gazewave.models.scanpath.histories import (
    Examples,
    Histories,
    Scenes,
    blur_maps,
    to_patch_index,
)
from gazewave.models.scanpath.image_features import IMAGE_FEATURE_COUNT
from gazewave.models.scanpath.stepwise import Stepwise
from gazewave.models.training_loop import step_optimizer

_SPATIAL_BIAS_COUNT = 4
_SALIENCY_MAP_COUNT = 6
_EMBEDDING_COUNT = 2
_EMBEDDING_SIZE = 16
_SLIDES_PER_GROUP = 12
_MIN_STEPS_PER_EPOCH = 16
_MIN_DURATION_S = 0.02
_MAX_DURATION_S = 30.0
_MIN_PROBABILITY = 1e-9
# Larger inputs need smaller weights, so that the weight prior does not suppress the EEG features.
_EEG_GAIN = 3.0


def _build_mlp(input_size: int, width: int, output_size: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_size, width), nn.SiLU(), nn.Linear(width, output_size))


class ImageReadout(nn.Module):
    """A network that maps frozen image features to saliency maps and patch embeddings."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(IMAGE_FEATURE_COUNT, width, 1)
        self.around = nn.Conv2d(width, width, 3, padding=1)
        self.out = nn.Conv2d(width, _SALIENCY_MAP_COUNT + _EMBEDDING_COUNT * _EMBEDDING_SIZE, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return saliency maps and unit-length embeddings for `features` (slides, 640, 768)."""
        hidden = self.narrow(features.unflatten(1, (GRID_ROWS, GRID_COLUMNS)).permute(0, 3, 1, 2))
        hidden = F.silu(hidden)
        output = self.out(hidden + F.silu(self.around(hidden))).flatten(2)
        embeddings = output[:, _SALIENCY_MAP_COUNT:].unflatten(
            1, (_EMBEDDING_COUNT, _EMBEDDING_SIZE)
        )
        return output[:, :_SALIENCY_MAP_COUNT], F.normalize(embeddings, dim=2)


class ScanpathNetwork(Stepwise):
    """The network of `scanpath`.

    The attribute names are checkpoint keys. `weights` has each ensemble member's weight network,
    and `rows`, `columns` and `places` are the spatial biases.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        settings = recipe.settings
        vocabulary = recipe.vocabulary
        assert isinstance(settings, ScanpathSettings)
        self.settings = settings
        width = settings.width
        input_size = (
            history_features.HISTORY_FEATURE_COUNT
            + len(vocabulary.tasks)
            + (len(vocabulary.eeg.mean) if vocabulary.eeg else 0)
        )
        self.readout = ImageReadout(width) if recipe.uses_images else None
        saliency_count = _SALIENCY_MAP_COUNT if self.readout else 0
        map_count = (
            history_features.FEATURE_MAP_COUNT
            + _SPATIAL_BIAS_COUNT
            + (_SALIENCY_MAP_COUNT + 2 * _EMBEDDING_COUNT if self.readout else 0)
        )
        output_size = settings.components * (map_count + 1)
        bias_shape = (settings.members, _SPATIAL_BIAS_COUNT)
        self.weights = nn.ModuleList(
            _build_mlp(input_size + saliency_count, width, output_size)
            for _ in range(settings.members)
        )
        self.stop = _build_mlp(input_size, width, 1)
        self.duration = _build_mlp(input_size + history_features.LANDING_FEATURE_COUNT, width, 2)
        # Content-independent spatial biases: by row, by column, and by patch at two blur widths.
        self.rows = nn.Parameter(0.1 * torch.randn(*bias_shape, GRID_ROWS, 1))
        self.columns = nn.Parameter(0.1 * torch.randn(*bias_shape, 1, GRID_COLUMNS))
        self.places = nn.Parameter(torch.zeros(2, *bias_shape, GRID_ROWS, GRID_COLUMNS))
        self.to(select_device())

    def log_maps(self, scenes: Scenes, histories: Histories) -> Tensor:
        """Return the ensemble's log probability of each next patch, shape (histories, 640)."""
        log_mixture_weights, logits = self._compute_mixture(scenes, histories, None)
        mixture_weights = log_mixture_weights.exp().flatten(1)[:, None]
        probabilities = mixture_weights @ logits.flatten(1, 2).softmax(dim=2)
        return (probabilities[:, 0] / self.settings.members).clamp(min=_MIN_PROBABILITY).log()

    def _compute_mixture(
        self, scenes: Scenes, histories: Histories, dropout_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return log mixture weights (histories, members, components), and the components' logits.

        `dropout_mask` scales each image feature during training.
        """
        inputs = self._compute_inputs(scenes, histories)
        maps = [history_features.compute_feature_maps(scenes, histories)]
        if self.readout and scenes.features is not None:
            slides, slide_indices = scenes.slide[histories.trial].unique(return_inverse=True)
            features = scenes.features[slides].float()
            saliency, embeddings = self.readout(
                features if dropout_mask is None else features * dropout_mask
            )
            patches = to_patch_index(histories.recent)
            inputs = torch.cat((inputs, saliency[slide_indices, :, patches[:, 0]]), dim=1)
            maps += [
                saliency.index_select(0, slide_indices),
                _compute_similarity_maps(embeddings, slide_indices, patches, histories),
            ]
        weights = torch.stack([network(inputs) for network in self.weights], dim=1)
        sizes = (1, _SPATIAL_BIAS_COUNT, *(feature_maps.shape[1] for feature_maps in maps))
        weights = weights.unflatten(2, (self.settings.components, -1))
        mixture_logits, bias_weights, *map_weights = weights.split(sizes, dim=3)
        biases = self.rows + self.columns + 3 * blur_maps(self.places[0], 0.8)
        biases = (biases + 8 * blur_maps(self.places[1], 2.5)).flatten(2)
        # Each member weights only its own biases, so the weights form a block-diagonal matrix.
        ensemble_identity = torch.eye(len(biases), device=biases.device)[:, None, :, None]
        block_weights = (bias_weights[..., None, :] * ensemble_identity).flatten(3).flatten(1, 2)
        logits = block_weights @ biases.flatten(0, 1)
        for weight, feature_maps in zip(map_weights, maps, strict=True):
            logits = torch.baddbmm(logits, weight.flatten(1, 2), feature_maps)
        log_mixture_weights = mixture_logits[..., 0].log_softmax(dim=2)
        return log_mixture_weights, logits.unflatten(1, mixture_logits.shape[1:3])

    def stop_chance(self, scenes: Scenes, histories: Histories) -> Tensor:
        """Return the probability that each of `histories` ends at its latest fixation."""
        return self._compute_stop_logit(scenes, histories).sigmoid()

    def predict_duration_s(
        self, scenes: Scenes, histories: Histories, position: Tensor, z: Tensor
    ) -> Tensor:
        """Return the log-normal duration in seconds at `position`, for the normal draw `z`."""
        log_duration = self._predict_log_duration(scenes, histories, position)
        duration_s = (log_duration.loc + z * log_duration.scale).exp()
        return duration_s.clamp(_MIN_DURATION_S, _MAX_DURATION_S)

    def compute_losses(
        self, scenes: Scenes, batch: Examples, dropout_mask: Tensor | None
    ) -> dict[str, Tensor]:
        """Return the negative log likelihoods of `batch`, in nats per fixation."""
        histories = batch.histories
        lands = batch.lands.float()
        following = batch.following
        log_mixture_weights, logits = self._compute_mixture(scenes, histories, dropout_mask)
        patch = to_patch_index(following).repeat_interleave(log_mixture_weights[0].numel())
        component_log_likelihood = -F.cross_entropy(
            logits.flatten(0, 2), patch, reduction="none"
        ).view_as(log_mixture_weights)
        position_log_likelihood = (
            (component_log_likelihood + log_mixture_weights).logsumexp(dim=2).mean(dim=1)
        )
        log_duration = following[:, 2].clamp(_MIN_DURATION_S, _MAX_DURATION_S).log()
        duration_log_likelihood = self._predict_log_duration(
            scenes, histories, following[:, :2]
        ).log_prob(log_duration)
        stop_logit = self._compute_stop_logit(scenes, histories)
        landing_count = lands.sum().clamp(min=1)
        return {
            "place_loss": -(position_log_likelihood * lands).sum() / landing_count,
            "duration_loss": -(duration_log_likelihood * lands).sum() / landing_count,
            "stop_loss": F.binary_cross_entropy_with_logits(stop_logit, batch.stops.float()),
        }

    def _compute_inputs(self, scenes: Scenes, histories: Histories) -> Tensor:
        task = F.one_hot(scenes.task[histories.trial], len(self.recipe.vocabulary.tasks))
        median_scanpath_s = self.recipe.vocabulary.median_scanpath_ms / 1000
        return torch.cat(
            (
                history_features.compute_history_features(scenes, histories, median_scanpath_s),
                task,
                _EEG_GAIN * histories.eeg,
            ),
            dim=1,
        )

    def _compute_stop_logit(self, scenes: Scenes, histories: Histories) -> Tensor:
        return 3 * self.stop(self._compute_inputs(scenes, histories)).squeeze(1)

    def _predict_log_duration(
        self, scenes: Scenes, histories: Histories, position: Tensor
    ) -> torch.distributions.Normal:
        inputs = torch.cat(
            (
                self._compute_inputs(scenes, histories),
                history_features.compute_landing_features(scenes, histories, position),
            ),
            dim=1,
        )
        mean, raw_sd = self.duration(inputs).unbind(1)
        log_median = math.log(
            max(_MIN_DURATION_S, self.recipe.vocabulary.median_duration_ms / 1000)
        )
        return torch.distributions.Normal(
            log_median + mean, 0.05 + F.softplus(raw_sd), validate_args=False
        )


def _compute_similarity_maps(
    embeddings: Tensor, slide_indices: Tensor, patches: Tensor, histories: Histories
) -> Tensor:
    """Return each patch's similarity to the fixated patch, and to the earlier fixated patches."""
    fixated = embeddings.permute(0, 3, 1, 2)[slide_indices[:, None], patches]
    earlier_mask = history_features.compute_history_mask(histories)[:, 1:, None, None]
    earlier = (fixated[:, 1:] * earlier_mask).sum(dim=1) / 3
    # Each query is scattered to its slide's slot, which is cheaper than copying the slide's maps.
    slide_one_hot = F.one_hot(slide_indices, len(embeddings))[:, None, None, :, None]
    queries = torch.stack((fixated[:, 0], earlier), dim=2)[:, :, :, None]
    queries = (queries * slide_one_hot).flatten(3)
    keys = embeddings.transpose(0, 1).flatten(1, 2)
    return 3 * torch.einsum("blqk,lkp->blqp", queries, keys).flatten(1, 2)


class ScanpathTrainer:
    """A trainer that fits `scanpath` by maximum likelihood with a Gaussian weight prior."""

    def __init__(self, recipe: Recipe, trials: Sequence[Scanpath], progress: Progress) -> None:
        with seed_weight_initialization(recipe.seed):
            self.model = ScanpathNetwork(recipe)
        self._scenes = self.model.scenes(trials, progress)
        self._examples = self._scenes.examples()
        if not self._examples.lands.any():
            raise GazewaveError("No trial has a second fixation, so there is nothing to learn.")
        self.model.count(self._examples)
        example_count = len(self._examples.stops)
        settings = self.model.settings
        self.iterations = min(
            example_count, max(_MIN_STEPS_PER_EPOCH, math.ceil(example_count / settings.batch))
        )
        # A prior of fixed strength has less weight the more data there is.
        weight_decay = settings.prior / example_count
        parameters = list(self.model.named_parameters())
        weights = [value for name, value in parameters if not name.endswith("bias")]
        biases = [value for name, value in parameters if name.endswith("bias")]
        parameter_groups: list[dict[str, Any]] = [
            {"params": weights, "weight_decay": weight_decay},
            {"params": biases},
        ]
        self._optimizer = torch.optim.Adam(
            parameter_groups,
            betas=(0.9, 0.99),
            fused=True,
        )
        self.parts: Parts = {"model": self.model, "optimiser": self._optimizer}

    def epoch(self, number: int, generator: torch.Generator) -> Iterator[dict[str, float]]:
        """Train for the zero-based epoch `number`, and yield each batch's losses."""
        settings = self.model.settings
        scenes = self._scenes
        slide = scenes.slide[self._examples.histories.trial].cpu()
        order = torch.rand(len(slide), generator=generator)
        if scenes.features is not None:
            # A batch has few distinct images, since an image's readout costs more than its
            # fixations do.
            ranks = torch.randperm(len(scenes.regions), generator=generator)
            order += ranks[slide] // _SLIDES_PER_GROUP
        for step, batch in enumerate(order.argsort().tensor_split(self.iterations)):
            completed_fraction = (number + step / self.iterations) / settings.epochs
            # A linear warm-up, and then a linear decay to 0.
            rate_factor = min(0.1 + 20 * completed_fraction, 1 - completed_fraction)
            for group in self._optimizer.param_groups:
                group["lr"] = settings.rate * rate_factor
            is_retained = torch.rand(IMAGE_FEATURE_COUNT, generator=generator) >= settings.dropout
            dropout_mask = (is_retained / (1 - settings.dropout)).to(scenes.device)
            losses = self.model.compute_losses(scenes, self._examples.select(batch), dropout_mask)
            # Each ensemble member weighs the full dataset against the prior.
            ensemble_correction = (settings.members - 1) * losses["place_loss"]
            step_optimizer(
                self._optimizer, torch.stack(list(losses.values())).sum() + ensemble_correction
            )
            yield {name: loss.item() for name, loss in losses.items()}
