"""Read typed settings from YAML files and from `--set KEY=VALUE`. No text is ever evaluated as code."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from recsys_plugins.errors import UserError, unknown
from recsys_plugins.inputs import note_file
from recsys_plugins.nesting import nested_too_deeply, require_shallow
from recsys_plugins.urls import hide_passwords, without_passwords

DEFAULT_K = 10
DEFAULT_SEED = 2020
MAX_SEED = 2**32 - 1
CONFIGS = Path("configs")
_SHOWN = 80  # A message shows at most this many characters of a key or a value.


class Settings(BaseModel):
    """The base class of all settings. Instances cannot be changed, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


S = TypeVar("S", bound=BaseModel)


def as_list(values: Any) -> list[Any]:
    """Return an argument that is one value or several as a list. A string or a mapping counts as one value."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    return list(values) if is_several else [values]


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


# Annotates a list setting so that it also takes `5,10` or a single value.
CommaList = BeforeValidator(_split_commas)


def parse_yaml(text: str | bytes, where: str) -> Any:
    """Parse YAML safely. `where` names the text in the error message, as a file's path does."""
    try:
        content = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise nested_too_deeply(where) from None
    except MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = error.problem_mark
        place = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        reason = ", ".join(filter(None, [error.context, error.problem]))
        raise UserError(f"{where} is not valid YAML: {reason}{place}.") from None
    except (YAMLError, TypeError, ValueError) as error:
        raise UserError(f"{where} is not valid YAML: {error}") from None
    require_shallow(content, where)
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the keys and values of a YAML file. An empty file has none."""
    note_file(path)
    content = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold 'key: value' lines.")
    return content


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn `["BPR.epochs=5"]` into `{"BPR.epochs": "5"}`. See `parse_value` for the types of the values."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set needs KEY=VALUE, such as BPR.epochs=20, but got '{assignment}'.")
        values[key.strip()] = parse_value(text)
    return values


def parse_value(text: str) -> Any:
    """Parse the value of a `--set` option if it is a YAML list, mapping or null.

    Anything else stays text, because only the setting knows whether `007` is a number or an id.
    """
    interval = text.startswith("[") and (text.endswith(")") or re.search(r"[])] *;", text))  # such as [5,inf)
    structured = (text.startswith(("[", "{")) and not interval) or text in ("null", "~")
    return parse_yaml(text, f"The value '{_start_of(text)}'") if structured else text


def _start_of(text: str) -> str:
    """Shorten text for a message. Passwords are hidden first, since a URL that is cut off is not recognised."""
    text = hide_passwords(text)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Nested mappings are merged too, and neither argument is changed."""
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into nested mappings: `{"a.b": 1}` becomes `{"a": {"b": 1}}`."""
    tree: dict[str, Any] = {}
    for key, value in dotted.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        require_shallow(value, f"The setting '{_start_of(key)}'")
        tree = merge(tree, value)
    return tree


def validate(schema: type[S], values: Mapping[str, Any], scope: str) -> S:
    """Build settings from a user's values.

    Args:
        schema: The class of the settings.
        values: The value of each key.
        scope: The prefix with which the user writes these keys, such as "protocol". Messages use it.

    Returns:
        An instance of `schema`.

    Raises:
        UserError: If a key is unknown or its value is invalid. The message names the key.
    """
    require_shallow(values, scope)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # Report an unknown key first. If it is a misspelt required key, it is also why that key is missing.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    *parents, _ = path = [str(part) for part in problem["loc"]] or [""]
    if problem["type"] == "extra_forbidden":
        raise unknown(f"{'.'.join([scope, *parents])} setting", path[-1], _keys_under(schema, parents))
    key = ".".join([scope, *path]).rstrip(".")
    reason = problem["msg"].removeprefix("Value error, ")
    given = "" if isinstance(problem["input"], Mapping) else f" (got {without_passwords(problem['input'])!r})"
    raise UserError(f"{key}: {reason}{given}.")


def _keys_under(schema: type[BaseModel], parents: list[str]) -> list[str]:
    """Return the keys that are allowed in the nested section of `schema` that the keys `parents` lead to."""
    for parent in parents:
        if field := schema.model_fields.get(parent):
            options = [field.annotation, *get_args(field.annotation)]
            schema = next((o for o in options if isinstance(o, type) and issubclass(o, BaseModel)), schema)
    return list(schema.model_fields)
