"""The configuration of a scanpath model: everything that defines it besides its weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import SerializeAsAny, model_validator

from gazewave.core.errors import GazewaveError
from gazewave.core.scanpath import Region, Scanpath, Slide
from gazewave.core.settings import Settings
from gazewave.models.registry import (
    MODELS,
    IrlSettings,
    ModelSettings,
    ScanpathSettings,
    parse_record_settings,
)
from gazewave.models.scanpath.vocabulary import Vocabulary


class Recipe(Settings):
    """The configuration of a scanpath model, which its trainer and its network are created from.

    Attributes
    ----------
    model : str
        The model's name in `gazewave.models.registry.MODELS`.
    seed : int
        The seed of weight initialization and of all sampling during training.
    settings : ModelSettings
        An instance of the settings type that the model is registered with.
    vocabulary : Vocabulary
        The tasks, region classes, EEG scale and median durations of the training trials.
    """

    model: str
    seed: int
    settings: SerializeAsAny[ModelSettings]
    vocabulary: Vocabulary

    @model_validator(mode="before")
    @classmethod
    def _validate_model_settings(cls, values: Any) -> Any:
        return parse_record_settings(values, MODELS)

    @classmethod
    def from_trials(
        cls,
        model: str,
        seed: int,
        settings: ModelSettings,
        training: Sequence[Scanpath],
        **extra_fields: Any,
    ) -> Self:
        """Create the configuration of `model`, with a vocabulary fitted on `training` alone."""
        inputs = mask_task_information(training, settings)
        vocabulary = Vocabulary.from_trials(inputs, settings.uses_eeg(model))
        if isinstance(settings, ScanpathSettings) and settings.pictures == "auto":
            # Stroop slides are fully described by their regions.
            has_word_regions = any(
                region.kind == "word" for trial in training for region in trial.slide.regions
            )
            uses_images = any(trial.slide.image_path for trial in training) and not has_word_regions
            settings = settings.copy_with({"pictures": "dinov2" if uses_images else "none"}, model)
        if isinstance(settings, IrlSettings) and settings.beliefs != "regions":
            vocabulary = vocabulary.model_copy(
                update={"classes": _get_belief_classes(settings, inputs[0].slide)}
            )
        elif isinstance(settings, IrlSettings) and not vocabulary.classes:
            raise GazewaveError(
                "IRL draws its beliefs from each slide's regions or target, and these trials "
                "have neither. Give them a bbox or regions, or set beliefs."
            )
        values = {"model": model, "seed": seed, "settings": settings, "vocabulary": vocabulary}
        return cls.model_validate(values | extra_fields)

    @property
    def is_irl(self) -> bool:
        """Whether the model is trained by inverse reinforcement learning."""
        return isinstance(self.settings, IrlSettings)

    @property
    def predicts_durations(self) -> bool:
        """Whether the model predicts fixation durations."""
        return MODELS[self.model].predicts_durations

    @property
    def uses_images(self) -> bool:
        """Whether the model takes the slides' images as an input."""
        settings = self.settings
        if isinstance(settings, IrlSettings):
            return settings.beliefs != "regions"
        return isinstance(settings, ScanpathSettings) and settings.pictures == "dinov2"

    def validate_trials(self, trials: Sequence[Scanpath]) -> None:
        """Raise `GazewaveError` if `trials` are not valid inputs for the model."""
        inputs = mask_task_information(trials, self.settings)
        self.vocabulary.validate_trials(inputs)
        if self.uses_images:
            if slide_without_image := next(
                (trial.slide for trial in trials if not trial.slide.image_path), None
            ):
                raise GazewaveError(
                    f"The model needs images, and {slide_without_image.name} has none. Put it in "
                    "images/ next to the file, or train scanpath with pictures=none."
                )
        elif self.is_irl:
            self.vocabulary.validate_regions(inputs)


def mask_task_information(
    trials: Sequence[Scanpath], settings: ModelSettings
) -> Sequence[Scanpath]:
    """Return `trials`, without tasks, targets and region labels if `settings.blind` is set.

    Each remaining region keeps only its kind and its box.
    """
    if not settings.blind:
        return trials

    def mask_slide(slide: Slide) -> Slide:
        regions = (
            Region(region.kind, region.box) for region in slide.regions if region.kind != "target"
        )
        return replace(slide, regions=tuple(sorted(regions)))

    return [
        replace(trial, slide=mask_slide(trial.slide), task="any", target=None) for trial in trials
    ]


def _get_belief_classes(settings: IrlSettings, slide: Slide) -> tuple[str, ...]:
    from gazewave.models.scanpath.beliefs import compute_image_beliefs

    return compute_image_beliefs(settings.beliefs, [slide])[0]
