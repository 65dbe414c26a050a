import annotationlib
import inspect
import pkgutil
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
generator = SimpleNamespace(**runpy.run_path(str(ROOT / "packaging/generate_api_reference.py")))
API_FUNCTIONS = generator.list_api_functions()
EXTENSION_METHODS = {
    f"{import_path.partition(':')[2]}.{name}": method
    for import_path in generator.EXTENSION_CLASS_PATHS
    for name, method in generator.list_public_methods(pkgutil.resolve_name(import_path)).items()
}


def get_signature(function):
    return inspect.signature(function, annotation_format=annotationlib.Format.STRING)


def find_undocumented_parts(function):
    docstring = inspect.getdoc(function) or ""
    signature = get_signature(function)
    headers = re.findall(r"^([\w*, ]+) : ", docstring.partition("\nReturns\n")[0], re.MULTILINE)
    documented_names = {"self", *re.findall(r"\w+", " ".join(headers))}
    missing_parts = [name for name in signature.parameters if name not in documented_names]
    if signature.return_annotation != "None" and not re.search(r"(Returns|Yields)\n--", docstring):
        missing_parts.append("return value")
    return missing_parts


def test_reference_page_matches_the_docstrings():
    stored_text = generator.REFERENCE_PATH.read_text("utf-8")
    assert stored_text == generator.render_reference(), "Run packaging/generate_api_reference.py."


@pytest.mark.parametrize("functions", [API_FUNCTIONS, EXTENSION_METHODS], ids=["api", "extension"])
def test_docstrings_describe_every_parameter_and_result(functions):
    missing_parts = {name: find_undocumented_parts(value) for name, value in functions.items()}
    assert functions and {name: parts for name, parts in missing_parts.items() if parts} == {}


def test_api_results_are_typed():
    annotations = {name: get_signature(f).return_annotation for name, f in API_FUNCTIONS.items()}
    assert [name for name, annotation in annotations.items() if "Any" in annotation] == []
