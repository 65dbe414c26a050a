"""List who has consented to sharing, or record it for participants and imported subjects."""

import argparse

from gazewave.cli import options, output
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave consent` to `parser`."""
    options.add_study(parser)
    parser.add_argument("ids", nargs="*", metavar="ID", help="participants or scanpath subjects")
    parser.add_argument("--share", metavar="ANSWER", help="yes, no or unknown")
    parser.add_argument(
        "--unanswered", action="store_true", help="instead of IDs: everyone without an answer"
    )
    sources = parser.add_mutually_exclusive_group()
    for source, text in (("recorded", "participants.tsv"), ("imported", "scanpath files")):
        sources.add_argument(
            f"--{source}", dest="source", action="store_const", const=source, help=f"only {text}"
        )
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Save any consent answers, and print the consent table."""
    from gazewave.workflows.study.consent import list_consent, set_consent

    study = arguments.study
    ids = arguments.ids
    answer = arguments.share
    selects_participants = bool(ids) or arguments.unanswered
    if (ids and arguments.unanswered) or selects_participants != (answer is not None):
        raise GazewaveError("Give --share yes or --share no, with either IDs or --unanswered.")
    entries = [entry for entry in list_consent(study) if arguments.source in (None, entry.source)]
    if ids:
        entries = set_consent(study, ids, answer, arguments.source)
    elif arguments.unanswered:
        unanswered = [
            entry for entry in entries if entry.consent_to_share is None and not entry.is_shared
        ]
        entries = []
        for source in ("recorded", "imported"):
            ids = [entry.id for entry in unanswered if entry.source == source]
            entries += set_consent(study, ids, answer, source)
    rows = [entry.format_cells() for entry in entries]
    text = "\n".join(format_table([("participant", "consent to share", "shared"), *rows]))
    output.print_result(
        arguments, [entry._asdict() | {"source": entry.source} for entry in entries], text
    )
