"""Export a report, tables, scanpaths, a BIDS or Atari-HEAD dataset, or a video."""

import argparse
from pathlib import Path

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress
from gazewave.core.errors import GazewaveError

_VIDEO_OPTION_NAMES = (
    "runs",
    "participant",
    "trial",
    "others",
    "sample",
    "overlaid",
    "heat",
    "belief",
    "channel",
    "eeg",
    "speed",
    "at_s",
    "seconds",
    "agent",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave export` to `parser`."""
    options.add_study(parser)
    parser.add_argument(
        "--to",
        required=True,
        help="report, tables, scanpaths, bids, atari-head, comparison or video",
    )
    parser.add_argument("--out", required=True, type=Path, metavar="PATH", help="file or directory")
    parser.add_argument("--data", metavar="NAME", help="the scanpath or Atari dataset")
    parser.add_argument(
        "--simulated", action="store_true", help="export simulated data, not real data"
    )
    parser.add_argument(
        "--internal",
        action="store_true",
        help="for internal use: include participants without consent to share",
    )
    options.add_overwrite(parser)
    options.add_json(parser)
    video = parser.add_argument_group(
        "video", "PATH ends in .mp4, .gif, .png or .svg", argument_default=argparse.SUPPRESS
    )
    runs = video.add_mutually_exclusive_group()
    runs.add_argument(
        "--run",
        dest="runs",
        action="append",
        metavar="RUN",
        help="may be repeated; default: the newest",
    )
    runs.add_argument(
        "--no-run", dest="runs", action="store_const", const=[], help="human gaze only"
    )
    video.add_argument("--participant", metavar="ID")
    video.add_argument("--trial", help="a number among the participant's, or a slide's name")
    video.add_argument(
        "--with",
        dest="others",
        action="append",
        metavar="ID",
        help="add another participant, or all",
    )
    video.add_argument("--sample", type=int, metavar="N", help="which of each run's samples")
    video.add_argument("--overlaid", action="store_true", help="draw all scanpaths on one slide")
    video.add_argument("--heat", metavar="MAP", help="next, reward or belief")
    video.add_argument("--belief", metavar="CLASS", help="the belief in this class alone")
    video.add_argument("--channel", metavar="NAME", help="this EEG channel, not the midline")
    video.add_argument("--no-eeg", dest="eeg", action="store_false", help="no EEG trace")
    video.add_argument("--speed", type=float, metavar="X", help="0.5 is half as fast")
    video.add_argument(
        "--at", dest="at_s", type=float, metavar="S", help="the time of a still image"
    )
    video.add_argument("--seconds", type=float, metavar="S", help="of Atari play, from --at")
    video.add_argument(
        "--agent", type=int, nargs="?", const=1, metavar="N", help="replay a policy's Nth game"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Run the exporter that `--to` names and print its summary."""
    from gazewave.workflows.export.pipeline import export

    values = vars(arguments)
    shared_options = {name: values[name] for name in ("data", "simulated", "internal", "overwrite")}
    # The video group suppresses its defaults, so `values` has only the options that were given.
    video_options = {name: values[name] for name in _VIDEO_OPTION_NAMES if name in values}
    with show_progress() as progress:
        if not video_options:
            result = export(
                arguments.study, arguments.to, arguments.out, **shared_options, progress=progress
            )
        elif arguments.to.strip().lower() == "video":
            from gazewave.workflows.export.replay import export_replay

            result = export_replay(
                arguments.study, arguments.out, **shared_options, **video_options, progress=progress
            )
        else:
            raise GazewaveError("Only an export to video takes options such as --run or --trial.")
    output.print_result(arguments, result, result["text"])
