"""recsys models"""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recsys_plugins.cli.app import JsonOption, app
from recsys_plugins.cli.output import print_json, print_table
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range

if TYPE_CHECKING:
    from recsys_plugins.models.registry import ModelSpec

_ABILITIES = [name for name in Capabilities.model_fields if name not in ("anyone", "random_order")]


@app.command()
def models(
    model: Annotated[str | None, typer.Argument(help="A name or path/to/file.py:Class, to see its settings.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the models and what each can do, or one model's settings."""
    from recsys_plugins.models.registry import find_model, model_names  # imports torch

    specs = [find_model(model)] if model else []
    for name in [] if model else model_names():
        try:
            specs.append(find_model(name))
        except UserError as error:
            logger.info(str(error))
    entries = [_outline(spec) | (_settings(spec) if model else {}) for spec in specs]
    if as_json:
        print_json({"models": entries})
        return
    print_table(
        "What each model can do, where the data allows it",
        ["Model", "What it is", *(name.replace("_", " ").capitalize() for name in _ABILITIES)],
        [[e["model"], e["summary"], *("yes" * e["capabilities"][name] for name in _ABILITIES)] for e in entries],
        left=2,
    )
    if model:
        (entry,) = entries
        rows = [
            [key, _as_typed(value), _searched(entry["search_space"].get(key)), entry["descriptions"].get(key)]
            for key, value in entry["settings"].items()
        ]
        header = ["Key", "Value", "Tuned over", "Meaning"]
        print_table(f"Settings, for --set {entry['model']}.KEY=VALUE", header, rows, left=4)


def _outline(spec: "ModelSpec") -> dict[str, Any]:
    capabilities = spec.capabilities.model_dump(include=set(_ABILITIES))
    return {"model": spec.name, "summary": spec.summary, "capabilities": capabilities}


def _settings(spec: "ModelSpec") -> dict[str, Any]:
    if file := spec.settings_file():
        logger.info(f"Read {spec.name}'s settings from {file}.")
    return {
        "descriptions": {field.alias or key: field.description for key, field in spec.schema.model_fields.items()},
        "settings": spec.settings({}).model_dump(mode="json", by_alias=True),
        "search_space": {key: v.model_dump() if isinstance(v, Range) else v for key, v in spec.search_space.items()},
    }


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _searched(choices: dict[str, Any] | list[Any] | None) -> str:
    if isinstance(choices, dict):
        return f"{choices['low']} to {choices['high']}{', log scale' * choices['log']}"
    return ", ".join(map(_as_typed, choices or []))
