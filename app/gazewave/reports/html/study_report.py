"""Render the report of a study as one self-contained HTML file."""

from collections.abc import Mapping, Sequence
from importlib import metadata, resources
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl

from gazewave.analysis.statistics.confidence_interval import Estimate
from gazewave.analysis.statistics.stroop_effect import compute_stroop_effect
from gazewave.core.formatting import format_count, format_list
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath
from gazewave.reports.html import figures
from gazewave.reports.html.grand_averages import compute_participant_averages
from gazewave.reports.html.methods import format_methods
from gazewave.reports.protocol_text import load_protocol_text
from gazewave.reports.results import RecordingResult, read_included_trials
from gazewave.reports.scanpath import comparison_table
from gazewave.reports.scanpath.comparison_figures import plot_comparison
from gazewave.study.derivatives.summary import ERP_FILE, FRP_FILE
from gazewave.study.layout import RecordingSource, Study
from gazewave.study.sourcedata.recordings import Recording

_MAX_HEATMAP_COUNT = 12


class ReportSection(NamedTuple):
    """Data that may be pooled: one task, and either real or simulated."""

    title: str
    simulated: bool
    results: Sequence[RecordingResult]
    scanpaths: Sequence[Scanpath]
    credits: Sequence[str] = ()


def render_study_report(
    study: Study,
    results: Sequence[RecordingResult],
    exclusion_reasons: Mapping[str, str],
    file_sections: Sequence[ReportSection],
    comparison: Mapping[str, Any] | None,
    unshared_labels: Sequence[str],
) -> str:
    """Return the HTML of the report. `unshared_labels` name those without consent to share."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"format_interval": _format_interval, "format_count": format_count}
    template = environment.from_string(
        resources.files(__package__).joinpath("report.html").read_text("utf-8")
    )
    with mpl.rc_context(figures.STYLE):
        parts = [
            _build_section_context(part, study) for part in _group_results(results, file_sections)
        ]
        comparison_plot = comparison and plot_comparison(comparison)
        models = comparison and {
            "simulated": comparison["simulated"],
            "caption": comparison_table.describe_comparison(comparison),
            "rows": comparison_table.build_comparison_rows(comparison, "\n"),
            "eeg_sentence": comparison["eeg"] and comparison["eeg"]["sentence"],
            "image": comparison_plot and figures.to_data_uri(comparison_plot),
        }
    return template.render(
        name=study.root.resolve().name,
        version=metadata.version("gazewave"),
        parts=parts,
        models=models,
        # An error message contains full paths, which may contain a person's name.
        exclusion_reasons={
            name: reason.replace(str(study.root), "…") for name, reason in exclusion_reasons.items()
        },
        unshared=format_list(list(dict.fromkeys(unshared_labels))),
        max_line_count=figures.MAX_LINE_COUNT,
        blur=f"{figures.BLUR_FRACTION:.0%}",
    )


def _group_results(
    results: Sequence[RecordingResult], file_sections: Sequence[ReportSection]
) -> list[ReportSection]:
    groups = group_by(
        results, lambda result: (result.summary.simulated, _format_section_title(result.source))
    )
    sections = [
        ReportSection(
            title,
            simulated,
            group,
            [trial for result in group for trial in result.read_scanpaths()],
        )
        for (simulated, title), group in groups.items()
    ]
    return sorted((*sections, *file_sections), key=lambda section: section.simulated)


def _format_section_title(source: RecordingSource) -> str:
    if not isinstance(source, Recording):
        task = source.record.task
        session = source.record.session
        title = task if task == "imported" else f"{task}, imported"
        return f"{title}, session {session}" if session else title
    return load_protocol_text(source.record.protocol).format_title(source.record)


def _build_section_context(section: ReportSection, study: Study) -> dict[str, Any]:
    context = section._asdict() | dict.fromkeys(("effect", "sync", "maps", "methods", "waves"))
    context["participants"] = len(
        {result.participant.id for result in section.results}
        or {trial.participant for trial in section.scanpaths}
    )
    if section.scanpaths:
        groups, omitted_count = _group_heatmap_trials(section.scanpaths)
        has_images = any(trial.slide.image_path for trial in section.scanpaths)
        context["maps"] = (
            figures.to_data_uri(figures.plot_fixation_heatmaps(groups), has_images),
            omitted_count,
        )
    if not section.results:
        return context
    if effect := compute_stroop_effect(read_included_trials(section.results)):
        context["effect"] = effect, figures.to_data_uri(figures.plot_stroop_effect(effect))
    lags = {
        result.label: result.summary.lag
        for result in section.results
        if result.summary.lag and result.summary.lag.stretches
    }
    if lags:
        context["sync"] = figures.to_data_uri(figures.plot_lags(lags))
    context["waves"] = {
        name: (
            figures.to_data_uri(
                figures.plot_grand_averages(participant_averages.panels, event_name)
            ),
            participant_averages.epoch_counts,
        )
        for name, file, event_name in (
            ("erp", ERP_FILE, "the onset"),
            ("frp", FRP_FILE, "the fixation"),
        )
        if (participant_averages := compute_participant_averages(section.results, file))
    }
    return context | {"methods": format_methods(section.results, study.settings.analysis)}


def _group_heatmap_trials(
    trials: Sequence[Scanpath],
) -> tuple[list[tuple[str, list[Scanpath]]], int]:
    """Return the largest groups with their titles, and the number of omitted groups.

    Stroop stimuli are grouped by condition and layout, and other stimuli by name.
    """
    groups: dict[tuple[Any, ...], list[Scanpath]] = {}
    for trial in trials:
        slide = trial.slide
        has_word = any(region.kind == "word" for region in slide.regions)
        layout = tuple(round(value) for value in trial.target or ())
        key = trial.task, layout, "" if has_word else slide.name, slide.size_px
        groups.setdefault(key, []).append(trial)
    largest_keys = sorted(sorted(groups, key=lambda key: -len(groups[key]))[:_MAX_HEATMAP_COUNT])
    titled_groups = []
    for key in largest_keys:
        task, layout, name, size_px = key
        subtitle = name if name != task else ""
        if layout and not name:
            subtitle = f"answer {'above' if layout[1] < size_px[1] / 2 else 'below'}"
        title = ", ".join(filter(None, (task[:18], subtitle[-22:])))
        titled_groups.append((f"{title}\n{format_count(len(groups[key]), 'trial')}", groups[key]))
    return titled_groups, len(groups) - len(largest_keys)


def _format_interval(estimate: Estimate, decimal_count: int = 0) -> str:
    mean, low, high = (
        f"{value or 0:z.{decimal_count}f}".replace("-", "−") for value in estimate[:3]
    )
    return mean if estimate.low is None else f"{mean} [{low}, {high}]"
