"""The base class of validated settings, with error messages that name the setting and value."""

import contextlib
import difflib
import re
import tomllib
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, Self, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gazewave.core.errors import GazewaveError
from gazewave.core.files import parse_json


def _parse_setting_text(text: str, annotation: Any) -> Any:
    """Parse a case-insensitive choice, a list `a, b`, a table `a: 1, b: 2`, or TOML."""
    origin = get_origin(annotation)
    if origin is Literal:
        choices = {str(choice).lower(): choice for choice in get_args(annotation)}
        return choices.get(text.strip().lower(), text)
    if origin in (dict, tuple) and text.strip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return tomllib.loads(f"value = {text}")["value"]
    items = [item.strip() for item in re.split(r"[,;\t\n，、]", text) if item.strip()]
    pairs = [[part.strip() for part in re.split("[:=]", item, maxsplit=1)] for item in items]
    if origin is dict and all(len(pair) == 2 for pair in pairs):
        return dict(pairs)
    return items if origin is tuple else text


def _find_models(annotation: Any) -> list[type[BaseModel]]:
    """Return the models in `annotation`, which may be a union or a container."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _find_models(argument)]


@cache
def _list_parsable_fields(model: type[BaseModel]) -> list[tuple[str, Any]]:
    fields = ((name, field.annotation) for name, field in model.model_fields.items())
    return [
        (name, annotation)
        for name, annotation in fields
        if get_origin(annotation) in (Literal, dict, tuple)
    ]


@lru_cache(maxsize=8192)
def _validate_json(model: type[Settings], content: bytes, path: Path) -> Any:
    return model.validate_values(parse_json(content, path), path)


class Settings(BaseModel):
    """An immutable model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _parse_text_values(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return values | {
            name: _parse_setting_text(values[name], annotation)
            for name, annotation in _list_parsable_fields(cls)
            if isinstance(values.get(name), str)
        }

    @classmethod
    def validate_values(cls, values: Any, source: object) -> Self:
        """Return an instance with `values`, or raise a `GazewaveError` that names `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = " ".join(
                cls._format_validation_error(error_details) for error_details in error.errors()[:3]
            )
            raise GazewaveError(f"{source}: {messages}") from None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the JSON file `path`. Validation is cached, since GUI pages reread files."""
        return cast(Self, _validate_json(cls, path.read_bytes(), path))

    def copy_with(self, changes: Mapping[str, Any], source: object) -> Self:
        """Return a validated copy with `changes`. An error message starts with `source`."""
        return self.validate_values({**self.model_dump(), **changes}, source)

    @classmethod
    def _format_validation_error(cls, error_details: Mapping[str, Any]) -> str:
        name = ".".join(str(part) for part in error_details["loc"])
        if error_details["type"] == "extra_forbidden":
            valid_names = cls._list_sibling_names(error_details["loc"])
            close_matches = difflib.get_close_matches(
                str(error_details["loc"][-1]).lower(), valid_names, n=1
            )
            hint = (
                f"Did you mean {close_matches[0]}?"
                if close_matches
                else f"Choose from {', '.join(valid_names)}."
            )
            return f"there is no setting {name}. {hint}"
        if error_details["type"] == "dict_type" and isinstance(error_details["input"], str):
            return (
                f"{name} is {error_details['input']!r:.60}: write it as `name: value, name: value`."
            )
        reason = error_details["msg"].removeprefix("Value error, ")
        if not name:
            return f"{reason}."
        if error_details["type"] == "missing":
            return f"{name} is missing."
        return f"{name} is {error_details['input']!r:.60}: {reason[0].lower()}{reason[1:]}."

    @classmethod
    def _list_sibling_names(cls, location: tuple[Any, ...]) -> list[str]:
        models = _find_models(cls)
        # Other parts are indices, dictionary keys and the tags of unions.
        for part in location[:-1]:
            annotations = [
                field.annotation
                for model in models
                for name, field in model.model_fields.items()
                if part in (name, field.alias)
            ]
            tagged_models = [model for model in models if model.__name__ == part]
            nested_models = [
                model for annotation in annotations for model in _find_models(annotation)
            ]
            models = nested_models or tagged_models or models
        fields = (item for model in models for item in model.model_fields.items())
        return list(dict.fromkeys(field.alias or name for name, field in fields))
