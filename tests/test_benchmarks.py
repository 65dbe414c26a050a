"""The suite does not run the benchmarks, so this checks that the names they import still exist."""

import ast
import pkgutil
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parent
BENCHMARK_FILES = sorted((TESTS_DIRECTORY / "benchmarks").rglob("*.py"))
LOCAL_PACKAGES = {"gazewave", *(path.stem for path in TESTS_DIRECTORY.glob("support/*.py"))}


@pytest.mark.parametrize("path", BENCHMARK_FILES, ids=lambda path: path.stem)
def test_benchmark_imports_resolve(path):
    missing_names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in LOCAL_PACKAGES:
            for alias in node.names:
                try:
                    pkgutil.resolve_name(f"{node.module}.{alias.name}")
                except ImportError, AttributeError:
                    missing_names.append(f"{node.module}.{alias.name}")
    assert missing_names == []
