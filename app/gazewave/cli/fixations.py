"""Detect the fixations, saccades, post-saccadic oscillations and blinks in a gaze file."""

import argparse
import re
from collections import Counter
from pathlib import Path

from gazewave.cli import options, output
from gazewave.core.formatting import format_count, format_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave fixations` to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE", help="any file that contains gaze")
    parser.add_argument("--out", required=True, type=Path, metavar="EVENTS.tsv")
    parser.add_argument("--screen-px", type=_parse_size, metavar="WxH", help="such as 1920x1080")
    parser.add_argument("--screen-cm", type=_parse_size, metavar="WxH", help="such as 53.1x29.9")
    parser.add_argument("--distance-cm", type=float, metavar="D", help="from the eyes")
    parser.add_argument("--stream", metavar="NAME", help="the gaze stream, if there are several")
    options.add_overwrite(parser)
    options.add_settings(parser, "such as events=tracker or shortest_fixation_s=0.1")


def run_command(arguments: argparse.Namespace) -> None:
    """Write the detected events and print their counts."""
    from gazewave.workflows.preprocessing.eye_events import detect_fixations

    result = detect_fixations(
        arguments.file,
        arguments.out,
        arguments.screen_px,
        arguments.screen_cm,
        arguments.distance_cm,
        arguments.settings,
        arguments.stream,
        overwrite=arguments.overwrite,
    )
    output.print_to_stderr(*result.notes)
    counts = Counter(
        "oscillation" if event.kind == "pso" else event.kind for event in result.events
    )
    kinds = (
        format_list([format_count(count, kind) for kind, count in counts.most_common()])
        or "no events"
    )
    qualifier = ", marked as simulated," if result.simulated else ""
    print(f"Wrote {kinds}{qualifier} to {arguments.out}")


def _parse_size(text: str) -> tuple[float, float]:
    try:
        width, height = map(float, re.split("[xX×*]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a width and height as WxH") from None
    return width, height
