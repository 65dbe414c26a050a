"""The base class of all protocols, and functions that balance trial lists."""

import random
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from PIL import ImageColor
from pydantic import AfterValidator, Field, model_validator

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import FRAME_PX, Gaze, Screen
from gazewave.core.settings import Settings
from gazewave.protocols import fonts
from gazewave.protocols.scene import BUTTON_SIZE_PX, DEFAULT_BACKGROUND, Button, Scene
from gazewave.protocols.trial import Answer, Shown, Trial

# The version of a recording that was scripted faster than real time. Users cannot choose it, since
# it does not match the pattern of `Protocol.version`.
DEMONSTRATIONS_VERSION = "(demonstrations)"
_MAX_MESSAGE_LINE_COUNT = 13


def _parse_colour(text: str) -> str:
    try:
        return "#" + bytes(ImageColor.getrgb(text.strip())[:3]).hex()
    except ValueError:
        raise ValueError("write a colour as #rrggbb, or by its English name") from None


Colour = Annotated[str, AfterValidator(_parse_colour)]
# A command-line argument cannot easily contain a line break, so \n represents one.
Text = Annotated[str, Field(max_length=2000), AfterValidator(lambda t: t.replace("\\n", "\n"))]


class Protocol(Settings):
    """An experimental protocol: settings that also plan, draw and score its trials.

    A subclass sets `name`, adds its settings as pydantic fields, and implements `draw_trials`,
    `slide` and `judge`. A slide is one stimulus, in a frame of 512×320 slide pixels.

    Attributes
    ----------
    name : str
        The protocol's name in commands and in `study.toml`. A class attribute.
    needs_gaze : bool
        Whether trials cannot be scored without an eye tracker. A class attribute.
    yields_scanpaths : bool
        Whether preprocessing turns each trial's fixations into a scanpath. A class attribute.
    has_exact_onsets : bool
        Whether trial onsets are discrete stimulus events that ERPs can be locked to. A class
        attribute.
    is_continuous : bool
        Whether a trial is a long period that can pause and resume, and not one presentation. A
        rerun then adds trials and replaces none. A class attribute.
    task_handler_import_path : str or None
        `"module:class"` of a `TaskHandler`, if the stimulus process must do more than present
        slides. A class attribute.
    unversioned_settings : set of str
        The settings that can change without creating a new protocol version. A class attribute.
    """

    name: ClassVar[str]
    needs_gaze: ClassVar[bool] = True
    yields_scanpaths: ClassVar[bool] = True
    has_exact_onsets: ClassVar[bool] = True
    is_continuous: ClassVar[bool] = False
    task_handler_import_path: ClassVar[str | None] = None
    unversioned_settings: ClassVar[set[str]] = {"version", "folder"}

    version: str = Field("", pattern=r"^(\w[\w .-]{0,31})?$", title="Version name")
    practice_trials: int = Field(2, ge=0, le=100, title="Practice trials")
    slide_s: float = Field(5.0, ge=0.1, le=600, title="Stimulus duration")
    gap_s: float = Field(1.0, ge=0.1, le=60, title="Inter-trial interval")
    gap_jitter_s: float = Field(0.0, ge=0, le=10, title="Inter-trial jitter")
    break_every: int = Field(0, ge=0, le=2000)
    cross: Literal["gaze", "timed", "none"] = Field("gaze", title="Fixation cross")
    cross_dwell_s: float = Field(0.5, ge=0.05, le=5)
    cross_margin_deg: float = Field(1.5, gt=0, le=10)
    cross_timeout_s: float = Field(5.0, ge=0.1, le=60)
    seed: int = Field(0, ge=0, le=2**31 - 1)
    background: Colour = DEFAULT_BACKGROUND
    font: str = ""
    instructions: Text = ""
    calibration_text: Text = "Follow the dot with your eyes."
    right_text: Text = "That was right."
    mistaken_text: Text = "That was not right."
    unanswered_text: Text = "That was too slow."
    ready_text: Text = "That was the practice.\n\nPress Space to begin the task."
    break_text: Text = "Take a short break.\n\nPress Space to go on."
    pause_text: Text = "One moment, please."
    resume_text: Text = "Press Space to go on."
    thanks_text: Text = "That was the last one. Thank you."

    @model_validator(mode="after")
    def _validate_cross_timing(self) -> Self:
        if self.cross_dwell_s >= self.cross_timeout_s:
            raise ValueError("cross_dwell_s must be shorter than cross_timeout_s")
        return self

    @abstractmethod
    def draw_trials(self, rng: random.Random, group: str, practice: bool) -> list[dict[str, Any]]:
        """Draw a random trial list.

        Parameters
        ----------
        rng : random.Random
            The only source of randomness to use, so that the list is reproducible.
        group : str
            The participant's counterbalancing group, `A` or `B`.
        practice : bool
            Whether to draw the practice trials or those of the task.

        Returns
        -------
        list of dict
            The fields of each `Trial`, in presentation order, without `number`, `practice` and
            `gap_s`.
        """

    @abstractmethod
    def slide(self, trial: Trial) -> Scene:
        """Return the stimulus of a trial.

        Parameters
        ----------
        trial : Trial
            A trial from `plan_trials`.

        Returns
        -------
        Scene
            The screen content, usually made by `scene` with the name `trial.slide`.
        """

    @abstractmethod
    def judge(self, shown: Shown, gaze: Gaze, screen: Screen) -> Answer:
        """Score one presentation of a trial.

        Parameters
        ----------
        shown : Shown
            The trial with its onset and offset in seconds, and any response key.
        gaze : Gaze
            Gaze samples in slide pixels, which may extend beyond the presentation. Empty without an
            eye tracker.
        screen : Screen
            The screen geometry, to convert degrees to slide pixels.

        Returns
        -------
        Answer
            The outcome, with the response and its latency in seconds if there was one.
        """

    def make_legend(self, trial: Trial) -> tuple[Button, ...]:
        """Return the buttons that are shown with the instructions and the feedback.

        Parameters
        ----------
        trial : Trial
            A trial from `plan_trials`.

        Returns
        -------
        tuple of Button
            Labelled boxes in slide pixels. By default there are none.
        """
        return ()

    def make_cue(self, trial: Trial) -> tuple[Scene, float] | None:
        """Return the scene that precedes the fixation cross, if any.

        Parameters
        ----------
        trial : Trial
            A trial from `plan_trials`.

        Returns
        -------
        tuple of (Scene, float), or None
            The cue and its duration in seconds. By default there is none.
        """
        return None

    def describe_materials(self) -> dict[str, str]:
        """Describe the stimulus files, so that changing one creates a new protocol version.

        Returns
        -------
        dict of str to str
            The SHA-256 digest and the regions of each file, by its relative path.
        """
        return {}

    def find_unused_files(self) -> dict[str, list[str]]:
        """Find the lab's stimulus files that no trial can show.

        Returns
        -------
        dict of str to list of str
            Their relative paths, grouped by the reason.
        """
        return {}

    @property
    def cross_kind(self) -> str:
        """The fixation cross mode in effect, which a preset may override."""
        return self.cross

    def adapt_to_session(self, simulated: bool, overridden_names: Collection[str]) -> Self:
        """Return the settings to run in one session.

        Parameters
        ----------
        simulated : bool
            Whether the participant is simulated.
        overridden_names : collection of str
            The settings that the user set for this session.

        Returns
        -------
        Protocol
            By default, these settings unchanged.
        """
        return self

    @classmethod
    def normalize_changes(cls, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        """Normalize the user's changes before they are saved.

        Override it for checks that are too slow to run whenever a study is opened.

        Parameters
        ----------
        changes : mapping
            New values by setting name.

        Returns
        -------
        mapping
            The changes in canonical spelling. By default they are unchanged.
        """
        return changes

    def compute_max_duration_s(self, trial: Trial) -> float:
        """Return an upper bound on the duration of a trial.

        Parameters
        ----------
        trial : Trial
            A trial from `plan_trials`.

        Returns
        -------
        float
            Seconds, including the fixation cross and the inter-trial interval.
        """
        return self.cross_timeout_s + self.slide_s + trial.gap_s

    def resolve_paths(self, study_root: Path) -> Self:
        """Resolve the file paths in the settings. The stored settings stay relative.

        Parameters
        ----------
        study_root : Path
            The study directory.

        Returns
        -------
        Protocol
            A copy whose paths are in `study_root`.
        """
        font_path = study_root / self.font
        return self.model_copy(update={"font": str(font_path)}) if font_path.is_file() else self

    def plan_trials(self, participant: str, group: str, run: int) -> list[Trial]:
        """Plan a run. The same arguments always give the same list.

        Parameters
        ----------
        participant : str
            The participant's id.
        group : str
            The participant's counterbalancing group, `A` or `B`.
        run : int
            The one-based run number.

        Returns
        -------
        list of Trial
            The practice trials, and then those of the task.

        Raises
        ------
        GazewaveError
            If a text cannot be drawn in the font, or does not fit on the slide.
        """
        rng = random.Random(self.make_seed(participant, run))
        trials = [
            Trial(
                number=number,
                practice=practice,
                gap_s=round(self.gap_s + rng.uniform(0, self.gap_jitter_s), 3),
                **fields,
            )
            for practice in (True, False)
            for number, fields in enumerate(self.draw_trials(rng, group, practice), 1)
        ]
        pages = [self.make_page(name, trials[0]) for name in self._list_page_names()]
        cues = [cue[0] for trial in trials if (cue := self.make_cue(trial))]
        self._validate_scenes({*pages, *cues, *map(self.slide, trials)})
        return trials

    def make_seed(self, participant: str, run: int) -> str:
        """Return the random seed of a run's trial list.

        Parameters
        ----------
        participant : str
            The participant's id.
        run : int
            The one-based run number.

        Returns
        -------
        str
            A seed for `random.Random`, which also depends on the setting `seed`.
        """
        return f"{self.seed}/{participant}/{run}"

    def scene(self, name: str, **content: Any) -> Scene:
        """Create a scene with the protocol's font and background.

        Parameters
        ----------
        name : str
            The stem of the scene's image file. Different content needs different names.
        **content : object
            Other fields of `Scene`, such as `word`, `ink`, `message` or `buttons`.

        Returns
        -------
        Scene
            The screen content.
        """
        return Scene(name, font=self.font, background=self.background, **content)

    def make_page(self, name: str, trial: Trial) -> Scene:
        """Create a page of instructions or feedback.

        Parameters
        ----------
        name : str
            `instructions`, or the name of a `<name>_text` setting without that suffix.
        trial : Trial
            The trial whose legend is shown.

        Returns
        -------
        Scene
            The screen content.
        """
        text = self.instructions if name == "instructions" else getattr(self, f"{name}_text")
        has_legend = name not in ("calibration", "pause", "thanks")
        return self.scene(name, message=text, buttons=self.make_legend(trial) if has_legend else ())

    def _list_page_names(self) -> list[str]:
        text_fields = (name for name in Protocol.model_fields if name.endswith("_text"))
        return ["instructions", *(name.removesuffix("_text") for name in text_fields)]

    def _validate_scenes(self, scenes: Iterable[Scene]) -> None:
        for scene in sorted(scenes, key=lambda scene: scene.name):
            fonts.validate_glyphs(scene.message, self.font, bold=False)
            if len(fonts.wrap_text(scene.message, self.font)) > _MAX_MESSAGE_LINE_COUNT:
                raise GazewaveError(
                    f"The {scene.name} text is too long: only {_MAX_MESSAGE_LINE_COUNT} lines of "
                    "64 letters fit on the slide."
                )
            text_limits = [(scene.word, fonts.WORD_SIZE_PX, float(FRAME_PX[0]))]
            text_limits += [(text, BUTTON_SIZE_PX, box.width_px) for box, text, _ in scene.buttons]
            for text, size_px, max_width_px in text_limits:
                fonts.validate_glyphs(text, self.font, bold=True)
                if fonts.measure_text_width_px(text, self.font, size_px) > max_width_px:
                    raise GazewaveError(f"{text!r} is too wide to fit on the slide.")


def sample_evenly[Item](items: Sequence[Item], count: int, rng: random.Random) -> list[Item]:
    """Return `count` of `items` with frequencies that differ by at most one, using `rng`."""
    repeat_count, remainder = divmod(count, len(items))
    return [*items] * repeat_count + rng.sample(items, remainder)


def balanced[Item](
    conditions: Sequence[Sequence[Item]], count: int, rng: random.Random
) -> list[Item]:
    """Draw a shuffled list that is balanced across conditions and across the items of each.

    Parameters
    ----------
    conditions : sequence of sequence
        The items of each condition.
    count : int
        The length of the list. Frequencies differ by at most one if it is not divisible.
    rng : random.Random
        The source of randomness.

    Returns
    -------
    list
        `count` items in random order.
    """
    condition_indices = sample_evenly(range(len(conditions)), count, rng)
    selected_items = [
        item
        for index, items in enumerate(conditions)
        for item in sample_evenly(items, condition_indices.count(index), rng)
    ]
    rng.shuffle(selected_items)
    return selected_items
