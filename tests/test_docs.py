"""The manual's examples run, its links resolve, and it documents every command and setting.

A code fence is `sh`, `python`, `toml` or `csv`, which are run, or `text`, which is not. A page's
examples run in order, in one directory with the demo as `STUDY`. A `toml` example starts with its
file name, as a comment.
"""

import ast
import contextlib
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from gazewave import api
from gazewave.cli.main import _COMMANDS, _build_parser, main
from gazewave.core.health import Limits
from gazewave.jobs.slurm import SlurmSettings
from gazewave.models.atari.settings import ATARI_MODELS
from gazewave.models.registry import BaselineSettings, IrlSettings, ScanpathSettings
from gazewave.protocols.images.directory import read_stimulus_images
from gazewave.protocols.registry import PROTOCOLS
from gazewave.study.participants.screening import Screening
from gazewave.study.settings.rig import RigSettings, ScreenSettings
from gazewave.study.settings.study import AnalysisSettings
from gazewave.workflows.scanpath.comparison.pipeline import CompareSettings
from gazewave.workflows.sweep.grid import read_grid
from lab_devices import start_amplifier
from paired_files import write_paired_files
from synthetic_atari import write_trial

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}

_INSTALL_REASON, _BENCHMARK_REASON = (
    "installs gigabytes of packages",
    "a benchmark of minutes to hours",
)
# The commands that no test can run as they are written, and why. They are only parsed.
_NOT_RUN = {
    "python3 packaging/bootstrap.py demo": _INSTALL_REASON,
    "python3 packaging/bootstrap.py test": _INSTALL_REASON,
    ".venv/bin/python packaging/build_installers.py": "downloads what three installers hold",
    "xvfb-run .venv/bin/python packaging/try_installs.py": _INSTALL_REASON,
    "xvfb-run .venv/bin/python tests/benchmarks/peers.py": _BENCHMARK_REASON,
    "xvfb-run .venv/bin/python tests/benchmarks/recording.py window": _BENCHMARK_REASON,
    "xvfb-run .venv/bin/python tests/benchmarks/recording.py long": _BENCHMARK_REASON,
    "python tests/benchmarks/atari_learners.py FOLDER": _BENCHMARK_REASON,
    "gazewave fetch public": "a download",
    "gazewave compare public --models scanpath,irl-eeg,irl-image --eeg": _BENCHMARK_REASON,
    "gazewave train osie --model scanpath --out osie/training/first --set leave_out_slides=50": (
        _BENCHMARK_REASON
    ),
    "gazewave beliefs setup": _INSTALL_REASON,
    "gazewave beliefs train STUDY --out STUDY/detectors/first": "a download, and 10 minutes",
    "gazewave train STUDY --model irl-image --out STUDY/training/seen "
    "--set beliefs=STUDY/detectors/first": "needs that detector",
}
# A page that uses another page's runs starts in a copy of that page's directory.
_PREREQUISITE_PAGES = {
    "docs/reference/atari-models.md": "docs/models.md",
    "docs/reference/replay.md": "docs/reference/atari-models.md",
}
# These use LSL or real time, so they run in separate processes, on an empty study.
_LIVE_COMMANDS = {"run", "record", "doctor"}


@cache
def parse_markdown(path):
    return MarkdownIt().enable("table").parse(path.read_text("utf-8"))


def find_spans(path, *kinds):
    return [
        span
        for token in parse_markdown(path)
        for span in token.children or ()
        if span.type in kinds
    ]


def iterate_examples(page):
    """Yield each example as (language, text). Each line of an `sh` fence is one example."""
    for token in parse_markdown(PAGES[page]):
        if token.info == "sh":
            lines = token.content.replace("\\\n", " ").splitlines()
            commands = (shlex.split(line, comments=True) for line in lines)
            yield from (("sh", shlex.join(arguments)) for arguments in commands if arguments)
        elif token.type in ("fence", "code_block"):
            is_command = re.search(r"^\W*(gazewave|python3?|pip|uv) ", token.content, re.M)
            if token.info != "text" or is_command:
                yield token.info, token.content


def list_runnable_examples(page):
    return [example for example in iterate_examples(page) if example[1] not in _NOT_RUN]


def is_live(page):
    return any(
        set(text.split()[1:2]) & _LIVE_COMMANDS
        for kind, text in list_runnable_examples(page)
        if kind == "sh"
    )


def run_examples(page, directory, run_command):
    """Run the examples of `page` in `directory`, and return the globals of its Python examples."""
    namespace = {"__name__": "example"}
    for language, text in list_runnable_examples(page):
        match language:
            case "sh":
                program, *arguments = shlex.split(text)
                assert program == "gazewave", f"{text} has to be in _NOT_RUN, with a reason"
                assert run_command(arguments) == 0, text
                for option, name in pairwise(arguments):
                    assert option not in ("--out", "--plot") or (directory / name).exists(), text
            case "python":
                exec(compile(text, page, "exec"), namespace)
            case "toml":
                file = directory / re.match(r"# (\S+\.toml)\n", text)[1]
                if file.name == "study.toml":
                    header = file.read_text("utf-8").partition("\n[")[0]
                    file.write_text(f"{header}\n{text}", "utf-8")
                    api.open_study(file.parent)
                else:
                    file.write_text(text, "utf-8")
                    read_grid(file)
            case "csv":
                Image.new("RGB", (800, 600)).save(directory / "kitchen.jpg")
                (directory / "regions.csv").write_text(text, "utf-8")
                assert read_stimulus_images(directory)[0].targets
            case _:
                pytest.fail(f"{page} has an example that cannot be run as {language!r}:\n{text}")
    return namespace


@pytest.fixture(scope="module")
def run_page(shared_demo, tmp_path_factory):
    """A function that runs a page's examples once, and returns their directory and globals."""
    prepared = tmp_path_factory.mktemp("manual")
    shutil.copytree(shared_demo.root, prepared / "STUDY")
    shutil.copy(shared_demo.list_recordings()[0].parts[0], prepared / "session.xdf")
    write_paired_files(prepared)
    write_trial(prepared / "atari-head" / "ms_pacman")
    (prepared / "atari-head" / "meta_data.csv").write_text(
        "GameName,trial_id,subject_id,frame_averaging\nms_pacman,7,AB,FALSE\n"
    )

    @cache
    def run_page_once(page):
        source_directory = (
            run_page_once(_PREREQUISITE_PAGES[page])[0] if page in _PREREQUISITE_PAGES else prepared
        )
        directory = shutil.copytree(
            source_directory, tmp_path_factory.mktemp("page"), dirs_exist_ok=True
        )
        with contextlib.chdir(directory):
            return directory, run_examples(page, directory, main)

    return run_page_once


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_runnable_examples(page) and not is_live(page)]
)
def test_page_examples_run(run_page, page):
    run_page(page)


def test_python_example_returns_held_out_trial(run_page):
    _, namespace = run_page("docs/commands.md")
    assert (namespace["trial"].human.participant, namespace["trial"].left_out) == ("sim02", True)


def test_recipes_match_base_classes(run_page, shared_demo):
    _, namespace = run_page("docs/reference/recipes.md")
    with contextlib.closing(namespace["UdpTracker"](port=0)) as tracker:
        assert (tracker.open().labels, tracker.read()) == (["x", "y"], None)
    assert len(namespace["Flanker"](trials=4, practice_trials=1).plan_trials("01", "A", run=1)) == 5
    trials = api.datasets(shared_demo.root)["simulated"]
    recipe = namespace["Recipe"].from_trials("density", 0, BaselineSettings(), trials)
    trainer = namespace["NearbyLearner"](recipe, trials, None)
    assert list(trainer.epoch(0, None)) == [{}]
    assert trainer.model.predict_next_maps(trials[:1])[0].sum(axis=(1, 2)) == pytest.approx(
        1, abs=1e-4
    )


@pytest.mark.real_time("public")
def test_live_examples_run(tmp_path_factory):
    def run_live_page(page, directory):
        def run_command(arguments):
            program = Path(sys.executable).with_name("gazewave")
            with (
                start_amplifier("Manual") if arguments[0] == "record" else contextlib.nullcontext()
            ):
                return subprocess.run([program, *arguments], cwd=directory).returncode

        api.new_study(directory / "STUDY")
        run_examples(page, directory, run_command)

    directories = {page: tmp_path_factory.mktemp("live") for page in PAGES if is_live(page)}
    assert directories
    # The examples mostly wait, so they run concurrently.
    with ThreadPoolExecutor(len(directories)) as pool:
        list(pool.map(run_live_page, directories, directories.values()))


@pytest.mark.parametrize("line", _NOT_RUN)
def test_unrunnable_example_is_in_manual_and_parses(line):
    assert any(("sh", line) in iterate_examples(page) for page in PAGES)
    program, *arguments = shlex.split(line)
    if program == "gazewave":
        assert _build_parser().parse_args(arguments).run
    elif script := next((argument for argument in arguments if argument.endswith(".py")), None):
        # These scripts parse their arguments only when they run, so check their usage text.
        usage = ast.get_docstring(ast.parse((ROOT / script).read_text("utf-8")))
        assert [
            argument for argument in arguments[arguments.index(script) :] if argument not in usage
        ] == []


def list_anchors(path):
    """Return the heading anchors of the page at `path`, as GitHub generates them."""
    tokens = parse_markdown(path)
    titles = (
        tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"
    )
    texts = ("".join(span.content for span in title.children).lower() for title in titles)
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts}


def iterate_relative_links(path):
    """Yield the file and the anchor of each relative link in the page at `path`."""
    for span in find_spans(path, "link_open", "image"):
        address = urlsplit(span.attrGet("href") or span.attrGet("src"))
        if not address.scheme:
            file = path.parent / unquote(address.path or path.name)
            yield file.resolve(), unquote(address.fragment)


@pytest.mark.parametrize("page", PAGES)
def test_page_links_resolve(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in iterate_relative_links(PAGES[page])
        if not file.exists() or (anchor and anchor not in list_anchors(file))
    ]
    assert broken == []


def test_readme_links_to_each_page():
    linked_files = {file for file, _ in iterate_relative_links(ROOT / "README.md")}
    assert [name for name, page in PAGES.items() if page.resolve() not in linked_files] == [
        "README.md"
    ]


def test_pages_named_in_source_exist():
    directories = ("app", "stimuli", "models", "packaging", "tests/benchmarks")
    source = "".join(
        file.read_text("utf-8")
        for directory in directories
        for file in (ROOT / directory).rglob("*.py")
    )
    assert set(re.findall(r"docs/[\w/-]+\.md", source)) - PAGES.keys() == set()


def test_manual_lists_all_commands_and_functions():
    spans = [span.content for span in find_spans(PAGES["docs/commands.md"], "code_inline")]
    documented_names = {span.removeprefix("api.").split(" ")[0].partition("(")[0] for span in spans}
    assert {*_COMMANDS, *api.__all__} - documented_names == set()


def test_manual_command_options_exist(capsys):
    spans = {span.content for page in PAGES.values() for span in find_spans(page, "code_inline")}
    for span in sorted(spans):
        command, *arguments = span.removeprefix("gazewave ").split()
        if command in _COMMANDS:
            with pytest.raises(SystemExit):
                main([command, *arguments[: command == "beliefs"], "--help"])
            known_options = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
            assert set(re.findall(r"--[\w-]+", span)) <= known_options, span
        else:
            assert not re.match(r"gazewave [a-z]", span), span


@pytest.mark.parametrize(
    "settings",
    [
        IrlSettings,
        ScanpathSettings,
        CompareSettings,
        SlurmSettings,
        *(spec.settings_type for spec in ATARI_MODELS.values()),
        *PROTOCOLS.values(),
        Limits,
        Screening,
        AnalysisSettings,
        RigSettings,
        ScreenSettings,
    ],
)
def test_manual_lists_all_settings(settings):
    manual = "".join(page.read_text("utf-8") for page in PAGES.values())
    assert [name for name in settings.model_fields if f"`{name}`" not in manual] == []
