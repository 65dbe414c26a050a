"""Save settings of the screen, the rig, the limits or a protocol in study.toml."""

import argparse

from gazewave.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gazewave settings` to `parser`."""
    options.add_study(parser)
    parser.add_argument(
        "section", metavar="SECTION", help="screen, rig, limits, analysis or a protocol's name"
    )
    options.add_settings(parser, "such as distance_cm=70; with none, the section is only shown")
    options.add_json(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Save any `--set` values and print the section's settings."""
    import tomlkit

    from gazewave.workflows.study.settings import change_settings

    section_settings = change_settings(arguments.study, arguments.section, arguments.settings)
    values = section_settings.model_dump(mode="json", exclude_none=True)
    output.print_result(arguments, values, tomlkit.dumps(values).strip())
