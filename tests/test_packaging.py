"""Packaging checks that need no download. packaging/try_installs.py tests real installations."""

import ast
import re
import sys
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def iter_requirements(library, extras=("",)):
    for requirement in map(Requirement, metadata.requires(library) or ()):
        if not requirement.marker or any(
            requirement.marker.evaluate({"extra": extra}) for extra in extras
        ):
            yield requirement


def find_dependencies(library, extras=("",)):
    dependencies = set()
    for requirement in iter_requirements(library, extras):
        dependencies |= {
            canonicalize_name(requirement.name),
            *find_dependencies(requirement.name, ("", *requirement.extras)),
        }
    return dependencies


def test_licence_page_lists_every_runtime_dependency():
    documented_names = re.findall(r"`([\w*-]+)`", (ROOT / "docs/licences.md").read_text("utf-8"))
    libraries = find_dependencies("gazewave")
    assert len(libraries) > 80
    assert [
        name
        for name in libraries
        if not any(fnmatch(name, pattern) for pattern in documented_names)
    ] == []


def test_source_imports_only_runtime_dependencies():
    imported = set()
    for path in ROOT.glob("*/gazewave/**/*.py"):
        # detectron2's worker has an environment of its own.
        for node in () if "worker" in path.parts else ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    declared = {
        canonicalize_name(requirement.name) for requirement in iter_requirements("gazewave")
    } | {"psychopy-lib"}
    sources = metadata.packages_distributions()
    third_party_names = imported - {"gazewave", "pylink", "pygds", *sys.stdlib_module_names}
    assert {"numpy", "psychopy"} <= third_party_names
    assert [
        n for n in third_party_names if not declared & set(map(canonicalize_name, sources[n]))
    ] == []
