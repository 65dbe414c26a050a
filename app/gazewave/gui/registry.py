"""The pages, and the widgets that are specific to a model family or a protocol.

A model family is the set of models that learn from one type of data (scanpaths or Atari gameplay).

Classes are named by "module:class" strings and imported on first use. The main window therefore
opens quickly, and no page imports the modules of a particular family or protocol.
"""

from dataclasses import dataclass, field

# `Page` subclasses by title, in navigation order.
PAGES = {
    "Study": "gazewave.gui.study.page:StudyPage",
    "Session": "gazewave.gui.session.page:SessionPage",
    "Review": "gazewave.gui.review.page:ReviewPage",
    "Beliefs": "gazewave.gui.beliefs.page:BeliefsPage",
    "Train": "gazewave.gui.train.page:TrainPage",
    "Compare": "gazewave.gui.compare.page:ComparePage",
    "Replay": "gazewave.gui.replay.page:ReplayPage",
}


@dataclass(frozen=True)
class FamilyWidgets:
    """The GUI of one model family."""

    title: str
    # A `FamilyForm` and a `RunView` subclass, for the Train page.
    form_import_path: str
    run_view_import_path: str
    # The models and one TOML line of settings for a new sweep grid.
    example_models: tuple[str, ...]
    example_axis: str
    # `Page` subclasses that are added as tabs, by the title of the page that contains them.
    tab_import_paths: dict[str, str] = field(default_factory=dict)


# The family that the Compare and Replay pages show themselves, on their first tab.
DEFAULT_FAMILY = "scanpath"
# The keys are those of `workflows.families.FAMILY_PATHS`.
FAMILY_WIDGETS = {
    "scanpath": FamilyWidgets(
        title="Scanpaths",
        form_import_path="gazewave.gui.train.scanpath_form:ScanpathForm",
        run_view_import_path="gazewave.gui.train.scanpath_run_view:ScanpathRunView",
        example_models=("scanpath", "markov"),
        example_axis="epochs = [5, 15]",
    ),
    "atari": FamilyWidgets(
        title="Atari gameplay",
        form_import_path="gazewave.gui.atari.train_form:AtariForm",
        run_view_import_path="gazewave.gui.atari.run_view:AtariRunView",
        example_models=("bc", "agil"),
        example_axis='gaze = ["none", "cgl"]',
        tab_import_paths={
            "Compare": "gazewave.gui.atari.compare_tab:AtariCompareTab",
            "Replay": "gazewave.gui.atari.replay_tab:AtariReplayTab",
        },
    ),
}

# `ProtocolTool` subclasses by protocol name, shown below that protocol's settings.
PROTOCOL_TOOLS = {"atari": "gazewave.gui.atari.demonstration_panel:DemonstrationPanel"}

# `SourceTable` subclasses, shown on the Study page between the recordings and the scanpath files.
SOURCE_TABLES = {"atari": "gazewave.gui.atari.gameplay_table:GameplayTable"}
