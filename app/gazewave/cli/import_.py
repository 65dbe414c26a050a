"""Copy recordings, scanpath files or Atari gameplay into a study, creating it if necessary."""

import argparse

from gazewave.cli import options, output
from gazewave.cli.progress import show_progress

_CONSENT_HINT = (
    "Consent to share is unknown, so exports leave these participants out. To record it, import "
    "again with --set consent_to_share=yes or no, or use `gazewave consent`."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave import` to `parser`."""
    options.add_study(parser)
    parser.add_argument(
        "files",
        nargs="+",
        action=options.GlobAction,
        metavar="FILE",
        help="a file that `inspect` reads, a directory, or a pattern such as *.edf",
    )
    options.add_settings(
        parser, "metadata that the files lack, such as participant=07 or game=ms_pacman"
    )
    parser.add_argument(
        "--preview", action="store_true", help="list what would be imported; copy nothing"
    )
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Import or preview the files, and print a summary of each."""
    from gazewave.workflows.importing.pipeline import import_files, preview_import

    import_function = preview_import if arguments.preview else import_files
    with show_progress() as progress:
        results = import_function(arguments.study, arguments.files, arguments.settings, progress)
    lines = [result["text"] for result in results]
    if any(result.get("needs_consent") for result in results):
        lines.append(_CONSENT_HINT)
    if arguments.preview:
        lines.append("This is a preview: nothing was copied.")
    output.print_result(arguments, results, "\n".join(lines))
