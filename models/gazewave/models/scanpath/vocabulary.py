"""What a model derives from its training trials: tasks, belief classes and the EEG scale."""

from collections.abc import Sequence

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.scanpath import Scanpath, get_region_kind
from gazewave.core.settings import Settings

MAX_TASK_COUNT = MAX_CLASS_COUNT = 256
# The public dataset's features reach 8 standard deviations, which would dominate the slide inputs.
_MAX_Z_SCORE = 3.0


class EegScale(Settings):
    """The name of an EEG feature scale, and each feature's training mean and standard deviation."""

    name: str | None
    mean: tuple[float, ...]
    sd: tuple[float, ...]

    def standardize(self, trials: Sequence[Scanpath]) -> Array:
        """Return clipped z-scores of the EEG features of `trials`, or zeros without EEG."""
        for trial in trials:
            if trial.eeg is None:
                continue
            trial_description = f"participant {trial.participant}'s trial on {trial.slide.name}"
            if len(trial.eeg) != len(self.mean):
                raise GazewaveError(
                    f"The model needs {len(self.mean)} values in eeg_data of {trial_description}."
                )
            if trial.eeg_scale != self.name:
                raise GazewaveError(
                    f"The EEG features of {trial_description} are on the scale "
                    f"{trial.eeg_scale or 'unknown'}, and the model's on "
                    f"{self.name or 'unknown'}. Scales cannot be mixed: choose other data, or a "
                    "model without EEG."
                )
        return self._compute_z_scores(np.array([trial.eeg or self.mean for trial in trials]))

    def standardize_by_fixation(self, trials: Sequence[Scanpath]) -> Array:
        """Return z-scores for each fixation of `trials`: its own, or else its trial's."""
        rows = [
            np.tile(z, (len(trial), 1))
            if trial.eeg_by_fixation is None
            else np.nan_to_num(self._compute_z_scores(trial.eeg_by_fixation[: len(trial)]))
            for trial, z in zip(trials, self.standardize(trials), strict=True)
        ]
        return np.concatenate(rows)

    def _compute_z_scores(self, features: Array) -> Array:
        return np.clip((features - self.mean) / self.sd, -_MAX_Z_SCORE, _MAX_Z_SCORE)


class Vocabulary(Settings):
    """The tasks, region classes, EEG scale and median durations of a model's training trials."""

    tasks: tuple[str, ...]
    classes: tuple[str, ...]
    # Whether any training slide had no regions.
    saw_bare_slides: bool
    eeg: EegScale | None
    # A model that predicts only positions gives every fixation this duration.
    median_duration_ms: float
    median_scanpath_ms: float

    @classmethod
    def from_trials(cls, training: Sequence[Scanpath], uses_eeg: bool) -> Vocabulary:
        """Fit a vocabulary on the `training` trials alone, with an EEG scale if `uses_eeg`."""
        tasks = sorted({trial.task for trial in training})
        classes = sorted({region.label for trial in training for region in trial.slide.regions})
        if len(tasks) > MAX_TASK_COUNT or len(classes) > MAX_CLASS_COUNT:
            raise GazewaveError(
                f"The trials have {len(tasks)} tasks and {len(classes)} region classes. "
                f"A model takes up to {MAX_TASK_COUNT} of each."
            )
        eeg = None
        if uses_eeg:
            feature_count = len(training[0].eeg or ())
            features = np.array(
                [trial.eeg for trial in training if len(trial.eeg or ()) == feature_count]
            )
            if fixation_features := [
                trial.eeg_by_fixation for trial in training if trial.eeg_by_fixation is not None
            ]:
                features = np.concatenate(fixation_features)
                features = features[np.isfinite(features).all(axis=1)]
            sd = np.where(features.std(axis=0) > 0, features.std(axis=0), 1.0)
            eeg = EegScale(
                name=training[0].eeg_scale, mean=features.mean(0).tolist(), sd=sd.tolist()
            )
        return cls(
            tasks=tuple(tasks),
            classes=tuple(classes),
            saw_bare_slides=any(not trial.slide.regions for trial in training),
            eeg=eeg,
            median_duration_ms=float(
                np.median(np.concatenate([trial.duration_ms for trial in training]))
            ),
            median_scanpath_ms=float(np.median([trial.duration_ms.sum() for trial in training])),
        )

    def validate_trials(self, trials: Sequence[Scanpath]) -> None:
        """Raise `GazewaveError` if `trials` have an unknown task or incompatible EEG features."""
        if unknown := sorted({trial.task for trial in trials} - set(self.tasks)):
            raise GazewaveError(
                f"The model was not trained on the task {unknown[0]!r}. "
                f"It knows {', '.join(self.tasks)}."
            )
        if self.eeg:
            self.eeg.standardize(trials)

    def validate_regions(self, trials: Sequence[Scanpath]) -> None:
        """Raise `GazewaveError` if a slide of `trials` would be blank to the model."""
        kinds = {get_region_kind(name) for name in self.classes}
        for slide in (trial.slide for trial in trials):
            has_known_region = any(region.kind in kinds for region in slide.regions)
            if not has_known_region and (slide.regions or not self.saw_bare_slides):
                raise GazewaveError(
                    f"{slide.name} would look blank to the model, which knows the regions "
                    f"{', '.join(self.classes)}. List those under regions in each trial."
                )
