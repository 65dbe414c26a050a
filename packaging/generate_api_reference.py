"""Generate docs/reference/api.md from the NumPy-style docstrings of the public API.

Usage: .venv/bin/python packaging/generate_api_reference.py

The output is plain Markdown without HTML, because the GUI's Help menu shows it too.
"""

import annotationlib
import inspect
import pkgutil
import re
import textwrap
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gazewave import api
from gazewave.api import plays

REFERENCE_PATH = Path(__file__).resolve().parents[1] / "docs" / "reference" / "api.md"
EXTENSION_CLASS_PATHS = (
    "gazewave.devices.bridge:Device",
    "gazewave.protocols.protocol:Protocol",
    "gazewave.models.scanpath.stepwise:Stepwise",
)
_INTRODUCTION = """\
# Python API reference

This page is generated from the docstrings by `packaging/generate_api_reference.py`.
[Commands and Python](../commands.md#python) has an example, and [Recipes](recipes.md) extends each
base class."""
_SECTION_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_SECTION_ENTRY = re.compile(r"^(\S.*)((?:\n(?: .*)?$)*)", re.MULTILINE)
_LINE_WIDTH = 100
_LIST_SECTIONS = ("Parameters", "Returns", "Yields", "Raises", "Attributes")


def list_api_functions() -> dict[str, Any]:
    """Return the public functions by their name below `gazewave.api`."""
    members = {name: getattr(api, name) for name in dir(api)}
    members |= {f"plays.{name}": getattr(plays, name) for name in plays.__all__}
    return {name: member for name, member in members.items() if not inspect.isclass(member)}


def list_public_methods(base_class: type) -> dict[str, Any]:
    """Return the public methods that `base_class` itself defines, by name."""
    return {
        name: member
        for name, member in vars(base_class).items()
        if inspect.isfunction(member) and not name.startswith("_")
    }


def render_reference() -> str:
    """Return the Markdown text of the reference page."""
    functions = list_api_functions()
    blocks = [_INTRODUCTION, _render_docstring(api), "## Functions"]
    for name, function in functions.items():
        signature = f"api.{name}{_format_signature(function)}"
        blocks += [f"### {name}", f"`{signature}`", _render_docstring(function)]

    blocks.append("## Results and errors")
    classes = {getattr(api, name) for name in dir(api) if name not in functions}
    classes.update(_iter_project_classes(map(_get_return_annotation, functions.values())))
    for result_class in sorted(classes, key=lambda result_class: result_class.__name__):
        heading = f"### {result_class.__name__}"
        blocks += [heading, _render_docstring(result_class), _render_members(result_class)]

    blocks.append("## Base classes")
    for import_path in EXTENSION_CLASS_PATHS:
        base_class = pkgutil.resolve_name(import_path)
        location = f"Defined in `{base_class.__module__}`."
        blocks += [f"### {base_class.__name__}", location, _render_docstring(base_class)]
        for name, method in list_public_methods(base_class).items():
            heading = f"#### {base_class.__name__}.{name}"
            signature = f"{base_class.__name__}.{name}{_format_signature(method)}"
            blocks += [heading, f"`{signature}`", _render_docstring(method)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _get_return_annotation(function: Any) -> Any:
    # A type that is imported only for type checking stays a forward reference, and is not listed.
    return annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)["return"]


def _iter_project_classes(annotations: Iterable[Any]) -> Iterator[type]:
    """Yield gazewave's classes in `annotations`, also within containers, unions and aliases."""
    for annotation in annotations:
        if isinstance(annotation, typing.TypeAliasType):
            annotation = annotation.__value__
        if inspect.isclass(annotation) and annotation.__module__.startswith("gazewave."):
            yield annotation
        yield from _iter_project_classes(typing.get_args(annotation))


def _format_signature(function: Any) -> str:
    """Return the parameter list of `function` with its defaults. The docstring gives the types."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))


def _render_docstring(documented: object) -> str:
    description, *sections = _SECTION_HEADING.split(inspect.getdoc(documented) or "")
    blocks = [description.strip()]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading in _LIST_SECTIONS:
            body = "\n".join(_render_entry(*entry) for entry in _SECTION_ENTRY.findall(body))
        blocks += [f"**{heading}**", body.strip()]
    return "\n\n".join(blocks)


def _render_members(result_class: type) -> str:
    """Return a sentence that lists the keys, or the public fields and properties, of a result."""
    names: list[str] = []
    for base in reversed(result_class.__mro__):
        if base.__module__.startswith("gazewave."):
            names += annotationlib.get_annotations(base, format=annotationlib.Format.STRING)
            names += [name for name, value in vars(base).items() if isinstance(value, property)]
    names_text = ", ".join(f"`{name}`" for name in dict.fromkeys(names) if name[0] != "_")
    label = "A `dict` with the keys" if typing.is_typeddict(result_class) else "Its attributes are"
    return textwrap.fill(f"{label} {names_text}.", _LINE_WIDTH) if names_text else ""


def _render_entry(header: str, description: str) -> str:
    """Return a list item for one `name : type` entry of a docstring section."""
    name, _, type_text = header.partition(" : ")
    label = f"`{name}` ({type_text})" if type_text else f"`{name}`"
    text = textwrap.indent(textwrap.dedent(description).strip(), "  ").lstrip()
    return f"- {label}: {text}" if text else f"- {label}"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8", newline="\n")
