"""Options that several commands share."""

import argparse
import glob
from pathlib import Path
from typing import Any


class _SettingsAction(argparse.Action):
    """Collects repeated `--set KEY=VALUE` options into one dictionary."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        pair: Any,
        _: Any = None,
    ) -> None:
        key, value = pair
        if namespace.settings.get(key, value) != value:
            parser.error(f"--set {key} is given twice; give it once, with commas in a list")
        namespace.settings = namespace.settings | {key: value}


class GlobAction(argparse.Action):
    """Expands patterns such as `*.edf`, which Windows shells leave to the program.

    A pattern without matches is kept, so that the command reports it as missing.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        _: Any = None,
    ) -> None:
        from gazewave.workflows._arguments import resolve_path

        paths: list[Path] = []
        for text in map(str, map(resolve_path, values)):
            # Brackets are common in file names, and are not wildcards in any Windows shell.
            pattern = glob.escape(text).replace("[*]", "*").replace("[?]", "?")
            matches = [] if Path(text).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
            paths += map(Path, matches or [text])
        setattr(namespace, self.dest, paths)


def add_study(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument STUDY to `parser`."""
    parser.add_argument("study", type=Path, metavar="STUDY", help="the study's directory")


def add_recording(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument RECORDING to `parser`."""
    parser.add_argument(
        "recording", metavar="RECORDING", help="such as 01, sub-01 or sub-01_run-02"
    )


def add_settings(parser: argparse.ArgumentParser, examples: str) -> None:
    """Add the repeatable option `--set KEY=VALUE` to `parser`, with `examples` as its help."""
    parser.add_argument(
        "--set",
        dest="settings",
        action=_SettingsAction,
        default={},
        type=_parse_setting,
        metavar="KEY=VALUE",
        help=examples,
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    """Add the option `--seed` to `parser`."""
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--overwrite` to `parser`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the output file if it exists"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--json` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _parse_setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip().lower().replace("-", "_"), value.strip()
