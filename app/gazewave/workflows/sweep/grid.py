"""Parse a sweep's TOML file into the grid points to train, without reading the study's data."""

import difflib
import itertools
import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_text
from gazewave.core.formatting import format_list
from gazewave.core.tables import normalize_column_name
from gazewave.jobs.slurm import SlurmSettings
from gazewave.workflows.families import find_model_family
from gazewave.workflows.training import MAX_SEED

MAX_RUN_COUNT = 10_000
MAX_GRID_BYTES = 1_000_000
_GRID_KEYS = ("models", "seeds", "folds")
# The value of these settings is a list, so only a list of lists is a grid axis.
_LIST_SETTINGS = ("leave_out", "mask_rows")
# These settings have no effect with other gaze methods, so they must not multiply those runs.
_METHODS_BY_SETTING = {
    **dict.fromkeys(("gaze_weight", "focused"), ("cgl", "motion")),
    **dict.fromkeys(("gabril_weight", "gabril_temperature"), ("gabril",)),
    **dict.fromkeys(("predictor", "predictor_epochs"), ("gmd", "agil")),
}
_SETTINGS_TABLE_NAMES = ("settings", "set", "sweep", "params", "parameters")
_KEY_SYNONYMS = {
    "model": "models",
    "fold": "folds",
    "games": "game",
    "epoch": "epochs",
    **dict.fromkeys(("gazes", "gaze_method", "gaze_methods"), "gaze"),
    **dict.fromkeys(("dataset", "datasets"), "data"),
    "presets": "preset",
    "widths": "width",
    "rates": "rate",
    "grids": "grid",
}
# The names that sbatch and submitit use.
_SLURM_KEY_SYNONYMS = {
    **dict.fromkeys(("time", "timeout_min", "minutes"), "time_min"),
    **dict.fromkeys(("mem", "mem_gb", "memory"), "memory_gb"),
    "cpus_per_task": "cpus",
    "gpus_per_node": "gpus",
    "gpu": "gpus",
}


class GridPoint(NamedTuple):
    """One model with one combination of settings, to train for each seed and fold."""

    model: str
    # The unvalidated values from the file, for the settings that the model has.
    settings: dict[str, Any]
    seeds: Sequence[int]
    # 1 means no cross-validation.
    fold_count: int


class SweepGrid(NamedTuple):
    """The contents of a sweep's TOML file. `notes` lists the combinations that were skipped."""

    points: list[GridPoint]
    slurm: SlurmSettings
    notes: list[str]


def read_grid_text(path: Path) -> str:
    """Return the text of the grid file at `path`, which may have up to `MAX_GRID_BYTES` bytes."""
    if path.stat().st_size > MAX_GRID_BYTES:
        raise GazewaveError(
            f"{path} is larger than the {MAX_GRID_BYTES:,} bytes that a grid may be."
        )
    return read_text(path)


def read_grid(path: Path) -> SweepGrid:
    """Parse and validate the grid file at `path`."""
    text = read_grid_text(path)
    try:
        return _parse_grid(_normalize_keys(tomllib.loads(text), _KEY_SYNONYMS))
    except tomllib.TOMLDecodeError as error:
        hint = ""
        if "Invalid value" in str(error):
            hint = 'Words need quotes, as in models = ["bc"].'
        raise GazewaveError(f"{path} is not valid TOML: {error}. {hint}".strip()) from None
    except RecursionError:
        raise GazewaveError(f"{path} is nested too deeply to be read.") from None
    except GazewaveError as error:
        raise GazewaveError(f"{path}: {error}") from None


def validate_run_count(run_count: int) -> None:
    """Raise `GazewaveError` if `run_count` exceeds `MAX_RUN_COUNT`."""
    if run_count > MAX_RUN_COUNT:
        raise GazewaveError(
            f"the grid has more than the {MAX_RUN_COUNT:,} runs that one sweep may have. Split it."
        )


def is_setting_relevant(setting: str, model: str, gaze: object) -> bool:
    """Return whether `setting` affects `model` when it is trained with the gaze method `gaze`."""
    if setting not in _METHODS_BY_SETTING:
        return True
    # `agil` is both a model and a gaze method.
    methods = _METHODS_BY_SETTING[setting]
    return model in methods or _normalize_text(gaze) in methods


def _parse_grid(values: dict[str, Any]) -> SweepGrid:
    slurm_values = values.pop("slurm", {})
    subgrids = values.pop("grid", [])
    subgrids = (subgrids if isinstance(subgrids, list) else [subgrids]) or [{}]
    if not all(isinstance(table, dict) for table in (slurm_values, *subgrids)):
        raise GazewaveError("slurm and grid are tables. Write them as [slurm] and [[grid]].")
    slurm = SlurmSettings.validate_values(
        _normalize_keys(slurm_values, _SLURM_KEY_SYNONYMS), "[slurm]"
    )
    shared_values = _flatten_table(values)
    subgrid_values = [_flatten_table(subgrid) for subgrid in subgrids]
    # A top-level setting is valid if a model of any subgrid has it.
    _validate_setting_names(
        shared_values,
        [
            model
            for subgrid in subgrid_values
            for model in _parse_model_names(shared_values | subgrid)
        ],
    )
    points: list[GridPoint] = []
    notes: dict[str, None] = {}  # An ordered set.
    run_count = 0
    for subgrid in subgrid_values:
        _validate_setting_names(subgrid, _parse_model_names(shared_values | subgrid))
        for point in _expand_grid(shared_values | subgrid):
            run_count += len(point.seeds) * point.fold_count
            validate_run_count(run_count)
            if point.model == "trex" and _normalize_text(point.settings.get("gaze")) == "gmd":
                notes["trex with gaze=gmd is skipped: that method is for bc and bco."] = None
            else:
                points.append(point)
    if not points:
        raise GazewaveError(f"there is nothing to train. {' '.join(notes)}")
    return SweepGrid(points, slurm, list(notes))


def _normalize_keys(table: dict[str, Any], synonyms: dict[str, str]) -> dict[str, Any]:
    return _collect_unique_keys(
        (synonyms.get(normalize_column_name(key), normalize_column_name(key)), value)
        for key, value in table.items()
    )


def _collect_unique_keys(pairs: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise GazewaveError(f"{name} is given twice. Give it once, as a list if it varies.")
        values[name] = value
    return values


def _flatten_table(table: dict[str, Any]) -> dict[str, Any]:
    """Merge the settings tables in `table` into its top level, where settings are also accepted."""

    def iterate_pairs() -> Iterator[tuple[str, Any]]:
        for name, value in _normalize_keys(table, _KEY_SYNONYMS).items():
            if name in _SETTINGS_TABLE_NAMES and isinstance(value, dict):
                yield from _flatten_table(value).items()
            elif any(isinstance(item, dict) for item in _wrap_in_list(value)):
                raise GazewaveError(
                    f"there is no table {name} here. Use [settings] and [slurm], and [[grid]] for "
                    "models with settings of their own."
                )
            elif name == "seed":
                yield "seeds", _wrap_in_list(value)
            else:
                yield name, value

    return _collect_unique_keys(iterate_pairs())


def _wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _normalize_text(value: Any) -> str:
    return str(value).strip().lower()


def _parse_model_names(values: dict[str, Any]) -> list[str]:
    text = " ".join(map(_normalize_text, _wrap_in_list(values.get("models", []))))
    if not (names := re.findall(r"[^,;\s]+", text)):
        raise GazewaveError('no model is named. Write a line such as models = ["scanpath"].')
    for name in names:
        find_model_family(name)  # Raises for an unknown model.
    return list(dict.fromkeys(names))


def _get_setting_names(model: str) -> set[str]:
    return find_model_family(model).get_setting_names(model)


def _validate_setting_names(values: dict[str, Any], models: list[str]) -> None:
    # As on the command line, these two are accepted for models that ignore them.
    always_allowed = {"epochs"}
    if _normalize_text(values.get("gaze")) == "none":
        always_allowed.add("gaze")
    known_names = set(_GRID_KEYS).union(always_allowed, *map(_get_setting_names, models))
    if unknown_names := values.keys() - known_names:
        name = next(iter(unknown_names))
        close_matches = difflib.get_close_matches(name, known_names, n=1)
        hint = (
            f"Did you mean {close_matches[0]}?"
            if close_matches
            else f"Choose from {', '.join(sorted(known_names))}."
        )
        model_names = format_list(list(dict.fromkeys(models)))
        raise GazewaveError(f"there is no setting {name} for {model_names}. {hint}")


def _expand_grid(values: dict[str, Any]) -> Iterator[GridPoint]:
    seeds = _parse_seeds(values.get("seeds", 1))
    fold_count = _parse_non_negative_integer("folds", values.get("folds", 1)) or 1
    if fold_count > 1 and values.get("leave_out"):
        raise GazewaveError("folds and leave_out both say who is held out. Keep one.")
    axes = {
        name: _parse_axis(name, value) for name, value in values.items() if name not in _GRID_KEYS
    }
    for model in _parse_model_names(values):
        model_axes = {
            name: axis for name, axis in axes.items() if name in _get_setting_names(model)
        }
        validate_run_count(math.prod(map(len, model_axes.values())) * len(seeds) * fold_count)
        for combination in itertools.product(*model_axes.values()):
            settings = dict(zip(model_axes, combination, strict=True))
            relevant_settings = {
                name: value
                for name, value in settings.items()
                if is_setting_relevant(name, model, settings.get("gaze"))
            }
            yield GridPoint(model, relevant_settings, seeds, fold_count)


def _parse_axis(name: str, value: Any) -> list[Any]:
    if name in _LIST_SETTINGS and not any(isinstance(item, list) for item in _wrap_in_list(value)):
        return [value if isinstance(value, list) else str(value)]
    if value == []:
        raise GazewaveError(f"{name} is an empty list. Give it a value, or remove it.")
    return _wrap_in_list(value)


def _parse_seeds(value: Any) -> Sequence[int]:
    """Return the seeds that `value` lists. A single number is a count of seeds, starting from 0."""
    if isinstance(value, str) and re.search("[,;]", value):
        value = re.split("[,;]", value)
    seeds: Sequence[int] = (
        list(dict.fromkeys(_parse_non_negative_integer("a seed", seed) for seed in value))
        if isinstance(value, list)
        else range(_parse_non_negative_integer("seeds", value))
    )
    if not seeds:
        raise GazewaveError("seeds names none. Write seeds = [0, 1], or how many, as seeds = 2.")
    return seeds


def _parse_non_negative_integer(name: str, value: Any) -> int:
    digits = re.fullmatch(r"(\d{1,10})(\.0)?", _normalize_text(value), re.ASCII)
    if not digits or int(digits[1]) > MAX_SEED:
        raise GazewaveError(f"{name} is {value!r:.60}. Give a whole number from 0 to {MAX_SEED}.")
    return int(digits[1])
