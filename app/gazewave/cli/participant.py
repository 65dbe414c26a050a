"""Add a participant to a study, or change their consent and screening."""

import argparse

from gazewave.cli import options
from gazewave.core.errors import GazewaveError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave participant` to `parser`."""
    options.add_study(parser)
    parser.add_argument("id", metavar="ID", help="letters and digits, never a name")
    parser.add_argument("--simulate", action="store_true", help="a simulated participant")
    options.add_settings(parser, "an answer, such as consent=yes or age_years=24")


def run_command(arguments: argparse.Namespace) -> None:
    """Add the participant, or save their answers if they exist."""
    from gazewave.core.tables import parse_boolean
    from gazewave.workflows.study.consent import find_entries, list_consent, set_consent
    from gazewave.workflows.study.lifecycle import add_participant, open_study, set_screening

    study = arguments.study
    answers = arguments.settings
    existing = open_study(study).participants.find(arguments.id)
    if existing and answers:
        if arguments.simulate and not existing.simulated:
            raise GazewaveError(f"sub-{existing.id} of {study} is real. Leave out --simulate.")
        participant = set_screening(study, existing.id, **answers)
        saved_text = ", ".join(f"{name}={participant.screening.cells[name]}" for name in answers)
        print(f"Saved for sub-{participant.id}: {saved_text}.")
    elif (
        answers.keys() == {"consent_to_share"}
        and parse_boolean(str(answers["consent_to_share"])) is False
        and not arguments.simulate
        and find_entries(list_consent(study), arguments.id)
    ):
        # Adding a participant instead would leave the scanpath subject's refusal unrecorded.
        # A yes is not redirected, since it may be that of a new participant with the same id.
        (subject,) = set_consent(study, arguments.id, answers["consent_to_share"], "imported")
        print(f"Saved for {subject.label}: consent_to_share={answers['consent_to_share']}.")
    else:
        participant = add_participant(study, arguments.id, arguments.simulate, answers)
        qualifier = " (simulated)" if participant.simulated else ""
        print(f"Added sub-{participant.id}{qualifier} to group {participant.group}.")
