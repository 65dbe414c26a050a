"""The registry of export formats. An exporter is one module and one entry in `EXPORTERS`."""

from dataclasses import dataclass
from enum import Enum, auto


class ConsentPolicy(Enum):
    """Whose data an export contains. Those who withdrew or refused to take part are in none."""

    # Only participants who consent to sharing, unless the caller sets `internal`.
    CONSENTING_ONLY = auto()
    # Everyone, so that the statistics describe the whole study. Not intended for sharing.
    ALL_PARTICIPANTS = auto()


@dataclass(frozen=True, kw_only=True)
class ExportSpec:
    """An export format. Functions are given as "module:name", and imported only when used.

    Attributes
    ----------
    writer : str
        A function that takes an `ExportRequest`, writes to its `path`, and returns an
        `ExportOutput`.
    consent_policy : ConsentPolicy
        Determines the request's `consent` filter, which the writer must apply.
    suffixes : tuple of str
        The suffixes of the output file, the default first. Empty if the output is a directory.
    default_stem : str
        The file name, without its suffix, that is used if the caller gives a directory.
    suffix_selects_format : bool
        Whether a suffix outside `suffixes` is refused for a new file too.
    accepts_dataset_name : bool
        Whether the caller may select a dataset with `data`.
    exclusive_data_describer : str or None
        A function that takes a `Study`, and returns the data that only this format can contain, as
        a reason by label. The other exports list it as excluded.
    """

    writer: str
    consent_policy: ConsentPolicy = ConsentPolicy.CONSENTING_ONLY
    suffixes: tuple[str, ...] = ()
    default_stem: str = "export"
    suffix_selects_format: bool = False
    accepts_dataset_name: bool = False
    exclusive_data_describer: str | None = None


EXPORTERS: dict[str, ExportSpec] = {
    "report": ExportSpec(
        writer="gazewave.workflows.export.report:export_report",
        consent_policy=ConsentPolicy.ALL_PARTICIPANTS,
        suffixes=(".html", ".htm"),
        default_stem="report",
    ),
    "tables": ExportSpec(writer="gazewave.workflows.export.tables:export_tables"),
    "scanpaths": ExportSpec(
        writer="gazewave.workflows.scanpath.export:export_scanpaths",
        suffixes=(".json",),
        default_stem="scanpaths",
        accepts_dataset_name=True,
    ),
    "bids": ExportSpec(writer="gazewave.workflows.export.bids:export_bids"),
    "atari-head": ExportSpec(
        writer="gazewave.workflows.atari.export:export_atari_head",
        accepts_dataset_name=True,
        exclusive_data_describer="gazewave.workflows.atari.export:describe_imported_trials",
    ),
    "comparison": ExportSpec(
        writer="gazewave.workflows.scanpath.comparison.export:export_comparison",
        consent_policy=ConsentPolicy.ALL_PARTICIPANTS,
        suffixes=(".tsv", ".png", ".svg", ".pdf"),
        default_stem="comparison",
        suffix_selects_format=True,
    ),
    "video": ExportSpec(
        writer="gazewave.workflows.export.replay:export_default_replay",
        suffixes=(".mp4", ".gif", ".png", ".svg"),
        default_stem="replay",
        suffix_selects_format=True,
        accepts_dataset_name=True,
    ),
}
