"""Compute belief maps from images, with detectron2."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_table
from gazewave.core.progress import Progress


class _ActionResult(NamedTuple):
    json_values: Mapping[str, Any]
    text: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave beliefs` to `parser`."""
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add_action(name: str, action: Any, text: str) -> argparse.ArgumentParser:
        subparser = actions.add_parser(name, help=text, description=text)
        subparser.set_defaults(action=action)
        options.add_json(subparser)
        return subparser

    add_action("setup", _install_detectron2, "Install detectron2 in a separate environment.")
    annotate = add_action(
        "annotate", _write_annotations, "Write the slides' regions as COCO panoptic annotations."
    )
    train = add_action(
        "train", _train_detector, "Train a detector, and score it on held-out slides."
    )
    maps = add_action("maps", _write_maps, "Write the slides' sharp and blurred belief maps.")
    scores = add_action("scores", _show_scores, "Show a detector's scores.")
    for subparser, metavar, output_help, settings_help in (
        (annotate, "FOLDER", "a new directory", "data=NAME"),
        (train, "DETECTOR", "a new directory, such as STUDY/detectors/NAME", "such as steps=2000"),
        (maps, "FILE.npz", "a new file", "data=NAME"),
    ):
        options.add_study(subparser)
        subparser.add_argument("--out", required=True, type=Path, metavar=metavar, help=output_help)
        options.add_settings(subparser, settings_help)
    options.add_overwrite(maps)
    options.add_seed(train)
    train.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE",
        help="COCO JSON to train on instead of the slides",
    )
    for subparser in (maps, scores):
        subparser.add_argument(
            "detector", type=Path, metavar="DETECTOR", help="a detector's directory"
        )


def run_command(arguments: argparse.Namespace) -> None:
    """Run the selected action and print its result."""
    with show_progress() as progress:
        result, text = arguments.action(arguments, progress)
    output.print_to_stderr(*result.get("notes", ()))
    output.print_result(arguments, result, text)


def _install_detectron2(arguments: argparse.Namespace, progress: Progress) -> _ActionResult:
    from gazewave.workflows.scanpath.beliefs import set_up_detectron2

    directory = set_up_detectron2(progress)
    return _ActionResult({"folder": directory}, f"detectron2 is ready in {directory}")


def _write_annotations(arguments: argparse.Namespace, progress: Progress) -> _ActionResult:
    from gazewave.workflows.scanpath.beliefs import write_panoptic

    result = write_panoptic(arguments.study, arguments.out, _get_dataset_name(arguments), progress)
    return _ActionResult(result, _format_write_summary("annotations", result, arguments.out))


def _write_maps(arguments: argparse.Namespace, progress: Progress) -> _ActionResult:
    from gazewave.workflows.scanpath.beliefs import write_beliefs

    data = _get_dataset_name(arguments)
    result = write_beliefs(
        arguments.study, arguments.detector, arguments.out, data, progress, arguments.overwrite
    )
    return _ActionResult(result, _format_write_summary("belief maps", result, arguments.out))


def _train_detector(arguments: argparse.Namespace, progress: Progress) -> _ActionResult:
    from gazewave.workflows.scanpath.beliefs import train_detector

    out = arguments.out
    result = train_detector(
        arguments.study, out, arguments.seed, arguments.settings, arguments.annotations, progress
    )
    return _ActionResult(result, f"{_read_detector_summary(out).text}\nThe detector is in {out}")


def _show_scores(arguments: argparse.Namespace, progress: Progress) -> _ActionResult:
    return _read_detector_summary(arguments.detector)


def _read_detector_summary(directory: Path) -> _ActionResult:
    from gazewave.models.panoptic.detector import Detector
    from gazewave.workflows.scanpath.beliefs import (
        SCORE_COLUMNS,
        describe_detector,
        format_score_rows,
    )

    record = Detector(directory).record
    rows = [SCORE_COLUMNS, *format_score_rows(record)] if record.scores else []
    text = "\n".join([describe_detector(record), *format_table(rows)])
    return _ActionResult(record.model_dump(mode="json"), text)


def _get_dataset_name(arguments: argparse.Namespace) -> str | None:
    if unknown_names := arguments.settings.keys() - {"data"}:
        raise GazewaveError(
            f"There is no setting {unknown_names.pop()} here. The only one is data."
        )
    return arguments.settings.get("data")


def _format_write_summary(content: str, result: Mapping[str, Any], out: Path) -> str:
    images = format_count(result["pictures"], "image")
    class_count = len(result["classes"])
    return f"Wrote {content} of {images}, with {class_count} classes, to {out}"
